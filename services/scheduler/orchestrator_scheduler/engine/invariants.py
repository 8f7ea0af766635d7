"""Invariants: checks that the workflow's own steps cannot weaken."""

import json

from orchestrator_bus.operations.workers import Result
from orchestrator_bus.operations.workspaces import DigestFiles
from orchestrator_core.expressions import ExpressionError
from orchestrator_core.manifests.safety import Invariant, Moment
from orchestrator_core.manifests.step import Step, walk
from orchestrator_scheduler.engine import checkpoints, lifecycle, step_events
from orchestrator_scheduler.engine.conditions import Facts
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.plan import probe_id
from orchestrator_scheduler.engine.state import Item, Job, Lane, Task, Value

_MOST_FILES_NAMED = 5


def due_at(task: Task, moment: Moment) -> list[Job]:
    invariants = task.plan.workflow.safety.invariants
    return _checks([(each, moment) for each in invariants if moment in _moments(task, each)])


def due_after(task: Task, step: Step) -> list[Job]:
    due = []
    for each in task.plan.workflow.safety.invariants:
        if step.role == "implement" and "after_implement" in _moments(task, each):
            due.append((each, "after_implement"))
        elif step.id in each.checkpoint_filter.steps:
            due.append((each, f"after_step:{step.id}"))
    return _checks(due)


def due_within(task: Task, step: Step) -> list[Job]:
    """For a step that is skipped as done: after it and, if it is a chain, after its own."""
    return [job for _, each in walk([step], only_enabled=True) for job in due_after(task, each)]


def baselines(task: Task, item: Item | None) -> list[Job]:
    """Hash the protected files of the workspace, or of an item's worktree, unless that is done."""
    protecting = (each for each in task.plan.workflow.safety.invariants if each.protected_files)
    missing = (each for each in protecting if probe_id(each) not in (item or task).values)
    return [Job("baseline", probe_id(each)) for each in missing]


def digest(turn: Turn, lane: Lane) -> None:
    workspace, owner = turn.task.plan.workspace, _owner(lane)
    directory = owner.worktree.path if owner and owner.worktree else turn.task.work_dir
    protected = _invariant(turn.task, lane.job.subject).protected_files
    patterns = [each.removeprefix(f"{workspace.work_dir}/") for each in protected]
    turn.ask(lane, DigestFiles(work_dir=directory, patterns=patterns, spared=workspace.spared))


def keep_baseline(turn: Turn, lane: Lane, answer: Answer) -> None:
    if answer.error:
        lifecycle.fail(turn, f"the protected files could not be read: {answer.error}")
        return
    turn.set_value(_owner(lane), lane.job.subject, Value(json.dumps(answer.reply), 0, "note"))
    lane.done()


def compare(turn: Turn, lane: Lane, answer: Answer) -> None:
    if answer.error:
        _conclude(lane, f"its protected files could not be read: {answer.error}")
        return
    before = json.loads((_owner(lane) or turn.task).values[lane.job.subject].text)
    after = answer.reply
    changes = [
        f"{path} was {'added' if path not in before else 'changed' if path in after else 'removed'}"
        for path in sorted(before.keys() | after.keys())
        if before.get(path) != after.get(path)
    ]
    more = len(changes) - _MOST_FILES_NAMED
    named = ", ".join(changes[:_MOST_FILES_NAMED]) + (f", and {more} more" if more > 0 else "")
    _conclude(lane, f"the protected file {named}" if changes else None)


def weigh_probe(turn: Turn, lane: Lane, result: Result) -> None:
    invariant, stdout = _invariant(turn.task, lane.job.subject), result.output.stdout.strip()
    if invariant.capture_as:
        turn.set_value(lane.item, invariant.capture_as, Value(stdout, turn.task.tick(), "capture"))
    _conclude(lane, _fault(turn, lane, invariant, result))


def enforce(turn: Turn, lane: Lane) -> None:
    """Every check that was due has been made. The most severe violation decides."""
    task, data = turn.task, lane.job.data
    lane.done()
    violated = {}
    for subject, moment in data["due"].items():
        invariant, fault = _invariant(task, subject), data["faults"].get(subject)
        effect = "abort" if invariant.on_violation == "halt" else invariant.on_violation
        turn.emit(
            "invariant_violated" if fault else "invariant_passed",
            lane.item,
            invariant=invariant.id,
            checkpoint=moment,
            passed=not fault,
            message=fault or invariant.description,
            on_violation=effect,
        )
        if fault and effect not in violated:
            violated[effect] = (invariant.id, f"invariant '{invariant.id}' is violated: {fault}")
    if "abort" in violated:
        task.position.violated, error = violated["abort"]
        lifecycle.fail(turn, error, "invariant_violated")
    elif "rollback" in violated:
        task.position.violated = violated["rollback"][0]
        checkpoints.undo_cycle(turn, lane, *violated["rollback"])


def _moments(task: Task, invariant: Invariant) -> list[Moment]:
    if invariant.check_at is not None:
        return invariant.check_at
    if any(step_id in task.plan.order for step_id in invariant.checkpoint_filter.steps):
        return []
    return ["after_implement", "before_complete"]


def _checks(due: list[tuple[Invariant, str]]) -> list[Job]:
    jobs = []
    for invariant, _ in due:
        jobs += [Job("probe", probe_id(invariant))] if invariant.effective_command else []
        jobs += [Job("compare", probe_id(invariant))] if invariant.protected_files else []
    moments = {probe_id(invariant): moment for invariant, moment in due}
    return [*jobs, Job("enforce", data={"due": moments, "faults": {}})] if due else []


def _fault(turn: Turn, lane: Lane, invariant: Invariant, result: Result) -> str | None:
    stdout, expected = result.output.stdout.strip(), invariant.probe.expect
    if result.exit_code < 0:
        return f"its command failed: {step_events.cause_of(result)}"
    if result.exit_code != invariant.expected_exit:
        return f"its command exited with {result.exit_code}, not {invariant.expected_exit}"
    if expected is not None and stdout != expected.strip():
        return f"its command printed {stdout!r:.200}, not {expected.strip()!r:.200}"
    if not invariant.assert_expr:
        return None
    facts = Facts(turn, lane.item, lane.job.subject)
    facts.overrides = {"exit_code": result.exit_code, "stdout": stdout}
    try:
        return None if facts.hold(invariant.assert_expr, "invariant") else "assert_expr is false"
    except ExpressionError as error:
        return f"assert_expr could not be evaluated: {error}"


def _conclude(lane: Lane, fault: str | None) -> None:
    if fault:
        lane.upcoming("enforce").data["faults"].setdefault(lane.job.subject, fault)
    lane.done()


def _invariant(task: Task, subject: str) -> Invariant:
    return next(each for each in task.plan.workflow.safety.invariants if probe_id(each) == subject)


def _owner(lane: Lane) -> Item | None:
    """Whose files a lane's checks are about: its item's in a worktree, and else the task's."""
    return lane.item if lane.item and lane.item.worktree else None
