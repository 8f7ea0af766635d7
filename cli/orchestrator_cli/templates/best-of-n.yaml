# Three attempts at one change run side by side. Those whose tests pass are reviewed, and the one
# with the best score becomes the branch.
# include base
# include read-only
---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: attempt, project: __PROJECT__}
spec:
  prompt: |
    Make this change to the project, with tests, in the style of the code around it:

    {goal}

    Where there is a choice, aim for {item_label}.
    # include habits
---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: judge, project: __PROJECT__}
spec:
  prompt: |
    Score a change that was made for this goal:

    {goal}

    Its tests pass, and you cannot change anything. Weigh first whether it meets the whole goal
    without bugs, then its tests, then how easy it is to read. Give 0 if it does nothing for the
    goal or weakens a test, and 1 if it could not be better.
    Make your last line like {"score": 0.65}.

    {diff}
---
apiVersion: orchestrator.dev/v2
kind: Workflow
metadata: {name: best-of-n, project: __PROJECT__}
spec:
  max_parallel: 3
  item_isolation: {strategy: git_worktree}  # No attempt sees another's work.
  # include safety
  steps:
    # include need-goal
    - id: approaches  # One attempt for each. Add to the list for more.
      command: echo '["the smallest change", "the clearest design", "the most robust code"]'
      behavior:
        post_actions: [{type: generate_items, from_var: approaches_output}]
    - id: implement
      scope: item
      template: attempt
      execution_profile: sandbox
      behavior: {on_failure: &drop-out {action: early_return, status: unresolved}}
    # Whatever the agent says, an attempt can win only if the tests pass.
    - id: verify
      scope: item
      builtin: self_test
      command: __TEST__
      execution_profile: sandbox
      behavior: {on_failure: *drop-out}
    - id: review
      scope: item
      template: judge
      execution_profile: read-only
      behavior:
        captures: [{var: score, source: stdout, json_path: $.score}]
    - id: pick
      builtin: item_select
      item_select_config: {strategy: threshold, metric_key: score, threshold: 0.1, top_k: 1}
