# The smallest workflow: orchestrator run -f examples/hello.yaml --goal world
apiVersion: orchestrator.dev/v2
kind: Workspace
metadata: {name: default, project: hello}
spec:
  work_dir: .
---
apiVersion: orchestrator.dev/v2
kind: Workflow
metadata: {name: hello, project: hello}
spec:
  steps:
    - id: greet
      command: echo Hello, {goal}
      behavior: {side_effect_class: none}
