---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: repair, project: __PROJECT__}
spec:
  prompt: |
    Make this project's tests pass. See how they fail, find the cause, and fix that with as
    small a change as will do. Change a test only if the test itself is wrong.

    {goal}
    # include habits
