# An agent checks that the project does what its documents say, and a new session fixes the
# defects that it finds. This goes round until a check finds nothing and the tests pass.
# include base
---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: inspect, project: __PROJECT__}
spec:
  prompt: |
    Check that this project does what __QA_SUBJECT__ says. Try it as a user would.

    {goal}

    Change none of its files. List each defect that you can reproduce: the steps, what should
    happen, and what does. Wishes and matters of taste are no defects. Make your last line
    {"artifacts": [{"kind": "ticket"}]} if you found any, and {"artifacts": []} if not.
---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: mend, project: __PROJECT__}
spec:
  prompt: |
    Fix the defects that a check of this project found, and add a test for each:

    {qa_output}

    {goal}
    # include habits
# include repair
---
apiVersion: orchestrator.dev/v2
kind: Workflow
metadata: {name: qa-loop, project: __PROJECT__}
spec:
  loop: {mode: infinite, max_cycles: 4}  # It ends sooner once nothing fails.
  # include safety
    min_cycle_interval_secs: 0  # No rest between rounds,
    max_item_step_failures: 100  # and `task resume` may try a stubborn failure again.
  finalize:
    rules:  # A fix counts only once the next check agrees.
      - {id: open, when: active_ticket_count > 0, status: unresolved, reason: a ticket is open}
      - {id: clean, when: "true", status: qa_passed, reason: the check found nothing}
  steps:
    - id: ignore-tickets  # So that they stay off the branch.
      builtin: init_once
      command: mkdir -p {ticket_dir} && echo '*' > {ticket_dir}/.gitignore
      execution_profile: sandbox
    - id: qa
      scope: __QA_SCOPE__
      template: inspect
      execution_profile: sandbox
    - id: mend
      prehook:
        when: active_ticket_count > 0 && !is_last_cycle
        reason: no ticket is open, or no round is left to check a fix
      required_capability: fix
      scope: __QA_SCOPE__
      template: mend
      execution_profile: sandbox
    - id: repair
      prehook:
        when: cycle > 1 && vars.self_test_passed == 'false'
        reason: the tests have not failed
      required_capability: implement
      template: repair
      execution_profile: sandbox
    # Whatever the agent says, the task completes only if the tests pass.
    - id: verify
      builtin: self_test
      command: __TEST__
      execution_profile: sandbox
