"""What a worker needs to know for one run."""

from orchestrator_bus.operations.workers import AgentCall, Assignment, Extraction, Runner, Spill
from orchestrator_core.manifests.policy import RunnerPolicy
from orchestrator_core.manifests.safety import Safety
from orchestrator_core.manifests.step import Step
from orchestrator_core.templates import names_in
from orchestrator_scheduler.engine import drivers, sandboxes, tickets
from orchestrator_scheduler.engine.selection import Candidate
from orchestrator_scheduler.engine.state import Run, Task
from orchestrator_scheduler.engine.variables import Variables

_STRICT_IDS = ("qa", "fix", "retest", "guard", "adaptive_plan")
_BRIEF = "adaptive.brief"  # Carries a planner's prompt, whose text is not a template.


def assign(task: Task, run: Run, chosen: Candidate | None, runner: RunnerPolicy) -> Assignment:
    step, plan, job = run.step, task.plan, run.lane.job
    safety, is_step = plan.workflow.safety, job.kind == "step"
    call = _call(task, run, chosen) if chosen else None
    names = names_in(run.template) | names_in(call.prompt) if call else names_in(run.template)
    known = Variables(task, run.item, step.id)
    variables, spills = _gather(known, frozenset() if job.kind == "probe" else names)
    if job.kind == "planner":
        variables[_BRIEF] = job.data["prompt"]
    agent_timeout = chosen.agent.driver.options.timeoutSecs if chosen else None
    watches = step.role == "implement" and "self_test" in plan.roles
    usual_timeout = safety.step_timeout_secs
    if call and call.driver:
        # In case it is denied its tools. One that goes on may find that all is done already.
        watches = step.role in ("implement", "fix") and not call.driver.was_cut_short
        if "step_timeout_secs" not in safety.model_fields_set:
            usual_timeout = drivers.DEFAULT_TIMEOUT_SECS
    assignment = Assignment(
        run=run.id,
        task=task.id,
        project=task.project,
        work_dir=task.work_dir,
        artifacts_dir=plan.workspace.artifacts,
        command=run.template,
        variables=variables,
        spills=spills,
        agent=call,
        role="setup" if job.kind == "set_up" else step.role,
        keeps_output=job.kind == "probe" or (is_step and _keeps_output(task, step)),
        extractions=[
            Extraction(each.var, "stderr" if each.source == "stderr" else "stdout", each.json_path)
            for each in step.behavior.captures
            if each.json_path
        ],
        runner=Runner(
            runner.shell,
            runner.shell_arg,
            runner.env_allowlist if runner.policy == "allowlist" else None,
            runner.redaction_patterns,
            plan.path,
        ),
        timeout_secs=step.timeout_secs or agent_timeout or usual_timeout,
        stall_timeout_secs=step.stall_timeout_secs or safety.stall_timeout_secs,
        worktree=task.worktree_of(run.item),
        tickets=tickets.duty(task, run.lane, step) if is_step and plan.uses_tickets else None,
        ticket_paths=_ticket_paths(known, variables.get("ticket_paths")),
        metrics=plan.metrics,
        keeps_report=job.kind == "planner",
        watches_all_but=plan.workspace.spared if watches else None,
    )
    if plan.sandboxes:
        assignment.sandbox = sandboxes.profile_for(plan, step)
    if step.tty:
        _put_on_terminal(assignment, step, step.timeout_secs or agent_timeout, safety)
    return assignment


def _put_on_terminal(assignment: Assignment, step: Step, own: int | None, safety: Safety) -> None:
    assignment.tty_step = step.id
    if not own and "step_timeout_secs" not in safety.model_fields_set:
        assignment.timeout_secs = 0
    agent = assignment.agent
    if agent and agent.delivery == "stdin" and not agent.driver:  # That is where a person types.
        agent.delivery = "arg"
        if agent.prompt and "prompt" not in names_in(assignment.command):
            assignment.command = f"{assignment.command.rstrip()} {{prompt}}"


def text_size(assignment: Assignment) -> int:
    """The bytes of the parts that can be large."""
    texts = [assignment.command, *assignment.variables.values()]
    texts += [spill.value or "" for spill in assignment.spills.values()]
    if agent := assignment.agent:
        texts += [agent.prompt, *agent.env.values(), *agent.secrets]
    return sum(len(text.encode()) for text in texts)


def _ticket_paths(known: Variables, text: str | None) -> list[str] | None:
    """The paths that the variable was joined from, unless something has taken its place."""
    paths = [known.in_workspace(path) for path in known.tickets()] if text else []
    return paths if paths and " ".join(paths) == text else None


def _keeps_output(task: Task, step: Step) -> bool:
    is_captured = any(
        each.source in ("stdout", "stderr") and not each.json_path
        for each in step.behavior.captures
    )
    return is_captured or step.mode == "self_test" or task.plan.reads_output_of(step)


def _call(task: Task, run: Run, chosen: Candidate) -> AgentCall:
    step, agent = run.step, chosen.agent
    is_strict = any(step.id == name or step.id.endswith(f"_{name}") for name in _STRICT_IDS)
    return AgentCall(
        prompt=f"{{{_BRIEF}}}" if run.lane.job.kind == "planner" else task.plan.prompt_of(step),
        delivery="stdin" if agent.driver.is_model else agent.promptDelivery,
        env=chosen.environment.values,
        secrets=chosen.environment.secrets,
        directory=agent.driver.options.cwd,
        needs_json=step.guards or (is_strict and step.id != "ticket_fix"),
        driver=drivers.call_for(task, run, agent) if agent.driver.is_model else None,
    )


def _gather(known: Variables, names: frozenset[str]) -> tuple[dict[str, str], dict[str, Spill]]:
    variables, spills = {}, {}
    for name in names:
        found = known.find(name)
        if isinstance(found, str):
            variables[name] = found
        elif found:
            spills[name] = found
        elif isinstance(found := known.find(base := name.removesuffix("_path")), Spill):
            spills[base] = found
    return variables, spills
