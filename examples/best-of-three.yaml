# Three attempts at one job, each in a git worktree of its own. Only the best reaches your checkout.
# In a clean repository: orchestrator run -f best-of-three.yaml --goal "Say hello"
apiVersion: orchestrator.dev/v2
kind: Workspace
metadata: {name: default, project: best-of-three}
spec: {work_dir: .}
---
apiVersion: orchestrator.dev/v2
kind: Agent
metadata: {name: writer, project: best-of-three}
spec:
  capabilities: [implement]
  command: echo {prompt} > ANSWER.txt  # Put a real agent's command here.
---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: attempt, project: best-of-three}
spec:
  prompt: "{goal}, {item_label}."
---
apiVersion: orchestrator.dev/v2
kind: Workflow
metadata: {name: best-of-three, project: best-of-three}
spec:
  max_parallel: 3
  item_isolation: {strategy: git_worktree}
  safety:
    side_effect_class: workspace_only
    invariants:
      - {id: ci-is-untouched, protected_files: [".github/*"]}
  steps:
    - id: plan
      command: echo '["with care", "briefly", "at some length"]'
      behavior:
        post_actions: [{type: generate_items, from_var: plan_output}]
    - {id: implement, scope: item, template: attempt}
    - id: measure
      scope: item
      command: wc -c < ANSWER.txt
      behavior:
        captures: [{var: size, source: stdout}]
    - id: pick
      builtin: item_select
      item_select_config: {strategy: min, metric_key: size}
