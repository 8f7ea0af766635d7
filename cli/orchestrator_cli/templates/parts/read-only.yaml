---
# For the steps that only look.
apiVersion: orchestrator.dev/v2
kind: ExecutionProfile
metadata: {name: read-only, project: __PROJECT__}
spec:
  mode: sandbox
  fs_mode: workspace_readonly
  # include network
