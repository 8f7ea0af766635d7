# Run the tests; if they fail, have an agent fix the code; test again; commit.
# To use a real agent, change the Agent's command. It gets its prompt on stdin.
apiVersion: orchestrator.dev/v2
kind: Workspace
metadata: {name: default}
spec:
  work_dir: .
---
apiVersion: orchestrator.dev/v2
kind: Agent
metadata: {name: scripted}
spec:
  capabilities: [fix]
  promptDelivery: stdin
  command: python3 agent.py
---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: fix-tests}
spec:
  prompt: |
    {goal}

    The tests in {workspace_root} fail as shown below. Change the code, not the tests.
    End with a JSON object such as {"confidence": 0.9}.

    {prev_stderr}
---
apiVersion: orchestrator.dev/v2
kind: Workflow
metadata: {name: fix-tests}
spec:
  safety: {side_effect_class: workspace_only}
  steps:
    - id: test
      command: python3 -B -m unittest
    - id: fix
      scope: task
      template: fix-tests
      prehook: {when: test_exit_code != 0, reason: The tests fail}
    - id: retest
      scope: task
      command: python3 -B -m unittest
      prehook: {when: fix_ran, reason: The code has changed}
    # A git_ops step is skipped while a failure stands.
    - id: git_ops
      command: git commit --all --message {goal}
      prehook: {when: fix_ran, reason: The code has changed}
      behavior: {side_effect_class: non_idempotent_external}
