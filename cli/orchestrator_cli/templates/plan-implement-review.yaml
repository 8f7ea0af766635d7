# An agent plans a change and makes it. A new session reviews it, and then the tests must pass.
# include base
# include read-only
---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: plan, project: __PROJECT__}
spec:
  prompt: |
    Plan this change to the project:

    {goal}

    Read the code that it touches; you cannot change anything yet. Answer with a short plan for
    someone who has not seen the code: which files change and how, and which tests will show that
    it works.
---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: implement, project: __PROJECT__}
spec:
  prompt: |
    Make this change to the project, with tests, in the style of the code around it:

    {goal}

    Follow this plan, unless the code shows it to be wrong:

    {plan_output}
    # include habits
---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: review, project: __PROJECT__}
spec:
  prompt: |
    Review a change that was made for this goal:

    {goal}

    Look for bugs, for parts of the goal that are not met, and for missing or weakened tests. You
    cannot change anything, and the tests will be run after you. List what must change, and leave
    out matters of taste. Make your last line {"approved": true} or {"approved": false}.

    {diff}
---
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: revise, project: __PROJECT__}
spec:
  prompt: |
    The changes here since commit {base_commit} were made for this goal:

    {goal}

    Put right what their reviewer found, or say why a point is mistaken:

    {review_output}
    # include habits
# include repair
---
apiVersion: orchestrator.dev/v2
kind: Workflow
metadata: {name: plan-implement-review, project: __PROJECT__}
spec:
  # include safety
  steps:
    # include need-goal
    - id: plan
      template: plan
      execution_profile: read-only
      behavior: {on_failure: &stop {action: early_return, status: unresolved}}
    - id: implement
      template: implement
      execution_profile: sandbox
      behavior: {on_failure: *stop}
    - id: review
      template: review
      execution_profile: read-only
      behavior:
        on_failure: *stop
        captures: [{var: approved, source: stdout, json_path: $.approved}]
    - id: revise
      prehook: {when: vars.approved != 'true', reason: the review approved}
      required_capability: implement
      template: revise
      execution_profile: sandbox
    # include test-and-repair
