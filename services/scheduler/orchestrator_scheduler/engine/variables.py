"""The variables that a step's templates and conditions can read."""

from collections.abc import Callable

from orchestrator_bus.operations.workers import Output, Result, Spill
from orchestrator_bus.operations.workspaces import ANCHOR
from orchestrator_core.manifests.step import Capture, Step
from orchestrator_core.templates import (
    ENGINE_OWNED,
    OVERRIDABLE,
    PREVIOUS_OUTPUT,
    names_in,
    render_text,
)
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import Item, Task, Value

_OVERRIDING = ("capture", "word")
WITHOUT_OUTPUT = ("ticket_scan", "item_select", "loop_guard")


def remember(turn: Turn, item: Item | None, step: Step, result: Result) -> None:
    """Make what a step printed available to the steps after it."""
    output, exit_code, at = result.output, result.exit_code, turn.task.tick()
    produced = {"build_errors": output.build_errors, "test_failures": output.test_failures}
    if turn.task.plan.reads_output_of(step):
        produced[f"{step.id}_output"] = output.stdout if output.result is None else output.result
        if step.mode not in WITHOUT_OUTPUT:
            produced |= {"prev_stdout": output.stdout, "prev_stderr": output.stderr}
    if step.mode in ("self_test", "self_restart"):
        produced[f"{step.mode}_exit_code"] = str(exit_code)
    if step.mode == "self_test":
        errors = output.stdout + output.stderr or result.error or ""
        produced["self_test_passed"] = "false" if exit_code else "true"
        produced["self_test_errors"] = errors if exit_code else ""
    values = (item or turn.task).values
    for name, text in produced.items():
        if text is not None and (name not in values or values[name].kind == "output"):
            turn.set_value(item, name, Value(text, at, "output"))
    for capture in step.behavior.captures:
        turn.set_value(item, capture.var, _captured(capture, exit_code, output, at))


def _captured(capture: Capture, exit_code: int, output: Output, at: int) -> Value:
    match capture.source:
        case "exit_code":
            return Value(str(exit_code), at, "word")
        case "success_flag" | "failed_flag":
            holds = (exit_code == 0) == (capture.source == "success_flag")
            return Value("true" if holds else "false", at, "word")
        case _ if capture.json_path:
            return Value(output.extracted.get(capture.var, ""), at, "capture")
        case stream:
            return Value(getattr(output, stream).rstrip("\r\n"), at, "capture")


class Variables:
    """An item sees the task's variables under its own, and never another item's."""

    def __init__(self, task: Task, item: Item | None, phase: str) -> None:
        self.task = task
        self.item = item
        self.subject = item or task.first
        self.worktree = item.worktree if item else None  # The item's own.
        self.phase = phase
        # Each with the directory of its spill files.
        self.layers = [(task.values, f"{task.id}/")]
        if item:
            self.layers.insert(0, (item.values, f"{task.id}/{item.id}/"))

    def find(self, name: str) -> str | Spill | None:
        if name in ENGINE_OWNED:
            return _OWNED[name](self) if name in _OWNED else None
        for values, directory in self.layers:
            if (value := values.get(name)) and value.kind in _OVERRIDING:
                is_word = value.kind == "word"
                return value.text if is_word else Spill(value.text, f"{directory}{name}.txt")
        if name in self.task.plan.variables:
            return self.task.plan.variables[name]
        return self._latest_output(name) or self._provided(name)

    def text(self, name: str) -> str | None:
        found = self.find(name)
        return found.value if isinstance(found, Spill) else found

    def render(self, template: str) -> str:
        texts = {name: text for name in names_in(template) if (text := self.text(name)) is not None}
        return render_text(template, texts)

    def everything(self) -> dict[str, str]:
        names = {*ENGINE_OWNED, *OVERRIDABLE, *self.task.plan.variables}
        for values, _ in self.layers:
            names.update(values)
        return {name: text for name in sorted(names) if (text := self.text(name)) is not None}

    def tickets(self) -> list[str]:
        """The item's active tickets; in a task-scoped step, those of every live item."""
        if self.item or not self.task.plan.uses_tickets:
            return self.subject.tickets
        return [path for item in self.task.live_items() for path in item.tickets]

    def in_workspace(self, path: str) -> str:
        """Tickets are not in an item's worktree, so from there they need their whole path."""
        return f"{self.task.work_dir}/{path}" if self.worktree else path

    def _latest_output(self, name: str) -> Spill | None:
        stored = f"prev_{PREVIOUS_OUTPUT[name]}" if name in PREVIOUS_OUTPUT else name
        found = [
            (value.at, value.text, directory)
            for values, directory in self.layers
            if (value := values.get(stored)) and value.kind == "output"
        ]
        if not found:
            return None
        _, text, directory = max(found)
        return Spill(text, f"{directory}{name}.txt")

    def _provided(self, name: str) -> str | Spill | None:
        file = f"{self.layers[0][1]}{name}.txt"
        match name:
            case "goal":
                return self.task.plan.goal
            case "item_label":
                return self.subject.label or self.subject.path
            case "ticket_paths":
                return " ".join(map(self.in_workspace, self.tickets()))
            case "build_errors" | "test_failures":
                return Spill("[]", file)
            case "diff":
                return Spill(None, file)
        return Spill("", file) if name in PREVIOUS_OUTPUT else None


_OWNED: dict[str, Callable[[Variables], str | None]] = {
    "task_id": lambda it: it.task.id,
    "task_item_id": lambda it: it.subject.id,
    "cycle": lambda it: str(it.task.position.cycle),
    "phase": lambda it: it.phase,
    "project_id": lambda it: it.task.project,
    "workspace_id": lambda it: it.task.workspace,
    "workflow_id": lambda it: it.task.workflow,
    "workspace_root": lambda it: it.worktree.path if it.worktree else it.task.work_dir,
    "ticket_dir": lambda it: it.in_workspace(it.task.plan.workspace.tickets),
    "rel_path": lambda it: "." if it.subject.path == ANCHOR else it.subject.path,
    "item_worktree_path": lambda it: it.worktree.path if it.worktree else None,
    "item_branch": lambda it: it.worktree.branch if it.worktree else None,
    "task_branch": lambda it: it.task.branch,
    "base_commit": lambda it: tree.base if (tree := it.task.position.worktree) else None,
}
_OWNED |= {
    "item_id": _OWNED["task_item_id"],
    "project": _OWNED["project_id"],
    "workspace": _OWNED["workspace_id"],
    "workflow": _OWNED["workflow_id"],
    "source_tree": _OWNED["workspace_root"],
    "qa_file_path": _OWNED["rel_path"],
}
