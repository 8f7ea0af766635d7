"""What a worker needs to know for one run."""

from orchestrator_bus.operations.workers import AgentCall, Assignment, Extraction, Runner, Spill
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.policy import RunnerPolicy
from orchestrator_core.manifests.step import Step
from orchestrator_core.templates import names_in
from orchestrator_scheduler.engine.state import Run, Task
from orchestrator_scheduler.engine.variables import Variables

_STRICT_IDS = ("qa", "fix", "retest", "guard", "adaptive_plan")


def assign(task: Task, run: Run, agent: Agent | None, runner: RunnerPolicy) -> Assignment:
    step, plan = run.step, task.plan
    safety = plan.workflow.safety
    call = _call(task, step, agent) if agent else None
    names = names_in(run.template) | names_in(call.prompt) if call else names_in(run.template)
    variables, spills = _gather(Variables(task, run.item, step.id), names)
    agent_timeout = agent.driver.options.timeoutSecs if agent else None
    return Assignment(
        run=run.id,
        task=task.id,
        project=task.project,
        work_dir=plan.workspace.work_dir,
        artifacts_dir=plan.workspace.artifacts,
        command=run.template,
        variables=variables,
        spills=spills,
        agent=call,
        role=step.role,
        keeps_output=plan.reads_output_of(step),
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
        timeout_secs=step.timeout_secs or agent_timeout or safety.step_timeout_secs,
        stall_timeout_secs=step.stall_timeout_secs or safety.stall_timeout_secs,
    )


def text_size(assignment: Assignment) -> int:
    """The bytes of the parts that can be large."""
    texts = [assignment.command, *assignment.variables.values()]
    texts += [spill.value or "" for spill in assignment.spills.values()]
    if assignment.agent:
        texts += [assignment.agent.prompt, *assignment.agent.env.values()]
    return sum(len(text.encode()) for text in texts)


def _call(task: Task, step: Step, agent: Agent) -> AgentCall:
    strict = any(step.id == name or step.id.endswith(f"_{name}") for name in _STRICT_IDS)
    return AgentCall(
        prompt=task.plan.prompts[step.template] if step.template else "{goal}",
        delivery=agent.promptDelivery,
        env=agent.environment,
        directory=agent.driver.options.cwd,
        needs_json=strict and step.id != "ticket_fix",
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
