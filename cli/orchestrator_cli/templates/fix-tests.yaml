# Runs the tests, has an agent fix what fails, and runs them again. `--goal` can add a hint.
# include base
# include repair
---
apiVersion: orchestrator.dev/v2
kind: Workflow
metadata: {name: fix-tests, project: __PROJECT__}
spec:
  # include safety
  steps:
    # include test-and-repair
