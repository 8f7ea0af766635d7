# Two workflows and a template, for running only a part of them. The agent just echoes its prompt.
#
#   orchestrator apply -f examples/single-steps.yaml --project demo
#   orchestrator run -p demo --workflow plan-execute --step implement --set goal="fix the login"
#   orchestrator run -p demo --workflow sdlc --step fix --set ticket_paths=docs/ticket/T-0042.md
#   orchestrator run -p demo --template fix-ticket --agent-capability fix --profile host-unrestricted
apiVersion: orchestrator.dev/v2
kind: Workspace
metadata: {name: default}
spec:
  work_dir: .
  qa_targets: [docs]
---
apiVersion: orchestrator.dev/v2
kind: ExecutionProfile
metadata: {name: host-unrestricted}
spec: {mode: host}
---
apiVersion: orchestrator.dev/v2
kind: Agent
metadata: {name: echo}
spec:
  capabilities: [plan, implement, verify, qa, fix]
  command: |
    printf '%s\n' {prompt}
    echo '{"confidence": 1}'
---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: work}
spec:
  prompt: "{phase}: {goal}"
---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: check-document}
spec:
  prompt: Check {rel_path} against the code.
---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: fix-ticket}
spec:
  prompt: Resolve {ticket_paths} in {source_tree}.
---
apiVersion: orchestrator.dev/v2
kind: Workflow
metadata: {name: plan-execute}
spec:
  safety: {side_effect_class: none}
  steps:
    - {id: plan, template: work}
    - {id: implement, template: work}
    - {id: verify, template: work}
---
apiVersion: orchestrator.dev/v2
kind: Workflow
metadata: {name: sdlc}
spec:
  max_parallel: 4
  safety: {side_effect_class: none}
  steps:
    - {id: plan, template: work}
    - {id: implement, template: work}
    - {id: qa, template: check-document}
    - id: fix
      template: fix-ticket
      prehook:
        when: qa_failed || ticket_paths != ""
        reason: There is something to fix
