"""The variables that a step's templates and conditions can read."""

from collections.abc import Callable

from orchestrator_bus.operations.workers import Output, Spill
from orchestrator_core.manifests.step import Capture, Step
from orchestrator_core.templates import ENGINE_OWNED, OVERRIDABLE, PREVIOUS_OUTPUT
from orchestrator_scheduler.engine.state import ANCHOR, NO_OUTPUT, Item, Task, Value, Values


def remember(values: Values, step: Step, number: int, exit_code: int, output: Output) -> None:
    """Make a finished run's output available to the rest of its lane."""
    values.previous, values.previous_at = output, number
    values.has_output |= output != NO_OUTPUT
    result = output.stdout if output.result is None else output.result
    values.produced[f"{step.id}_output"] = Value(result, spills=True)
    for name in ("build_errors", "test_failures"):
        if (text := getattr(output, name)) is not None:
            values.produced[name] = Value(text, spills=True)
    if step.effective_builtin == "self_restart":
        values.produced["self_restart_exit_code"] = Value(str(exit_code))
    for capture in step.behavior.captures:
        values.captured[capture.var] = _captured(capture, exit_code, output)


def _captured(capture: Capture, exit_code: int, output: Output) -> Value:
    match capture.source:
        case "exit_code":
            return Value(str(exit_code))
        case "success_flag" | "failed_flag":
            holds = (exit_code == 0) == (capture.source == "success_flag")
            return Value("true" if holds else "false")
        case _ if capture.json_path:
            return Value(output.extracted.get(capture.var, ""), spills=True)
        case stream:
            return Value(getattr(output, stream).rstrip("\r\n"), spills=True)


class Variables:
    """An item sees the task's variables under its own, and never another item's."""

    def __init__(self, task: Task, item: Item | None, phase: str) -> None:
        self.task = task
        self.subject = item or task.items[0]
        self.phase = phase
        # Each with the directory of its spill files.
        self._layers = [(task.values, f"{task.id}/")]
        if item:
            self._layers.insert(0, (item.values, f"{task.id}/{item.id}/"))

    def find(self, name: str) -> str | Spill | None:
        if name in ENGINE_OWNED:
            return _OWNED[name](self) if name in _OWNED else None
        for values, directory in self._layers:
            if value := values.captured.get(name):
                return Spill(value.text, f"{directory}{name}.txt") if value.spills else value.text
        if name in self.task.plan.variables:
            return self.task.plan.variables[name]
        for values, directory in self._layers:
            if value := values.produced.get(name):
                return Spill(value.text, f"{directory}{name}.txt")
        return self._provided(name)

    def text(self, name: str) -> str | None:
        found = self.find(name)
        return found.value if isinstance(found, Spill) else found

    def everything(self) -> dict[str, str]:
        names = {*ENGINE_OWNED, *OVERRIDABLE, *self.task.plan.variables}
        for values, _ in self._layers:
            names.update(values.captured, values.produced)
        return {name: text for name in sorted(names) if (text := self.text(name)) is not None}

    def _provided(self, name: str) -> str | Spill | None:
        file = f"{self._layers[0][1]}{name}.txt"
        if name in PREVIOUS_OUTPUT:
            latest, _ = max(self._layers, key=lambda layer: layer[0].previous_at)
            return Spill(getattr(latest.previous or NO_OUTPUT, PREVIOUS_OUTPUT[name]), file)
        match name:
            case "goal":
                return self.task.plan.goal
            case "item_label":
                return self.subject.path
            case "ticket_paths":
                return ""
            case "build_errors" | "test_failures":
                return Spill("[]", file)
            case "diff":
                return Spill(None, file)
        return None


_OWNED: dict[str, Callable[[Variables], str]] = {
    "task_id": lambda it: it.task.id,
    "task_item_id": lambda it: it.subject.id,
    "cycle": lambda it: str(it.task.position.cycle),
    "phase": lambda it: it.phase,
    "project_id": lambda it: it.task.project,
    "workspace_id": lambda it: it.task.workspace,
    "workflow_id": lambda it: it.task.workflow,
    "workspace_root": lambda it: it.task.plan.workspace.work_dir,
    "ticket_dir": lambda it: it.task.plan.workspace.tickets,
    "rel_path": lambda it: "." if it.subject.path == ANCHOR else it.subject.path,
}
_OWNED |= {
    "item_id": _OWNED["task_item_id"],
    "project": _OWNED["project_id"],
    "workspace": _OWNED["workspace_id"],
    "workflow": _OWNED["workflow_id"],
    "source_tree": _OWNED["workspace_root"],
    "qa_file_path": _OWNED["rel_path"],
}
