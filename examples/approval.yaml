# A person comes in twice: for a question, and for an approval.
#
#   orchestrator run -f examples/approval.yaml --goal "the release notes"
#
# Each time it prints an `orchestrator attention get` command. Run that in another terminal.
apiVersion: orchestrator.dev/v2
kind: Workspace
metadata: {name: default}
spec:
  work_dir: .
---
apiVersion: orchestrator.dev/v2
kind: Workflow
metadata: {name: approval}
spec:
  safety: {side_effect_class: none}
  steps:
    - id: draft
      command: |
        readers=$(orchestrator attention ask "Who will read "{goal}"?")
        printf '%s, for %s' {goal} "${readers:-everyone}"
    - id: review
      builtin: approval
      approval:
        question: "Publish this? {draft_output}"
        timeout_secs: 86400
    - id: publish
      command: echo Published {draft_output}. {review_output}
