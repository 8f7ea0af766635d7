"""What a dry run tells its user."""

from collections.abc import Sequence

from orchestrator_bus.operations.tasks import Rehearsed, RehearsedKind
from orchestrator_bus.operations.workers import Assignment
from orchestrator_core.redaction import redact
from orchestrator_core.templates import render_text
from orchestrator_scheduler.engine.effects import Effects, Event, PutEntry, Spawn
from orchestrator_scheduler.engine.state import Run

_MOST_ENTRIES = 5000
_LONGEST_TEXT = 2000
_NOTED = {
    *("checkpoint_created", "auto_rollback", "invariant_passed", "invariant_violated"),
    *("items_generated", "items_generation_failed", "item_selected", "item_select_failed"),
    *("item_blocked_consecutive_failures", "ticket_created", "ticket_closed", "spawn_rejected"),
    *("spawn_failed", "loop_guard_decision", "adaptive_plan_fallback_used", "cel_error"),
}
_NOTED_KEYS = ("invariant", "reason", "count", "rollback_to", "path", "error")


class Story:
    def __init__(self, patterns: Sequence[str], secrets: Sequence[str]) -> None:
        self.entries: list[Rehearsed] = []
        self._patterns, self._secrets = patterns, secrets
        self._paths: dict[str | None, str] = {}  # By item id.
        self._cycle = 0

    @property
    def is_full(self) -> bool:
        return len(self.entries) >= _MOST_ENTRIES

    def tell(self, effects: Effects) -> None:
        self._paths.update((item.id, item.path) for item in effects.items)
        for event in effects.events:
            self._tell_event(event)
        for _, errand in effects.errands:
            if isinstance(errand, Spawn):
                self.add("note", detail=f"spawn a task with the goal: {errand.goal}")
            elif isinstance(errand, PutEntry):
                self.add("note", detail=f"store the key {errand.key} in {errand.store}")

    def tell_run(self, run: Run, assignment: Assignment, exit_code: int) -> None:
        variables, prompt = dict(assignment.variables), None
        for name, spill in assignment.spills.items():
            variables.setdefault(f"{name}_path", f"{assignment.artifacts_dir}/{spill.file}")
            variables[name] = f"<{name}>" if spill.value is None else spill.value
        if agent := assignment.agent:
            prompt = render_text(agent.prompt, variables)
            variables["prompt"] = prompt if agent.delivery == "arg" else ""
        command = render_text(assignment.command, variables) or "<the project's test command>"
        if agent and agent.driver:
            command = agent.driver.binary
        entry = self.add("run", run.step.id, run.item.path if run.item else None)
        entry["agent"], entry["exit_code"] = run.agent, exit_code
        entry["command"], entry["prompt"] = self._shown(command), self._shown(prompt)

    def add(
        self,
        kind: RehearsedKind,
        step: str | None = None,
        item: str | None = None,
        detail: str | None = None,
    ) -> Rehearsed:
        entry = Rehearsed(
            kind=kind,
            cycle=self._cycle,
            step=step,
            item=item,
            agent=None,
            command=None,
            prompt=None,
            exit_code=None,
            detail=self._shown(detail),
        )
        self.entries.append(entry)
        return entry

    def _tell_event(self, event: Event) -> None:
        kind, about = event.type, event.payload
        step, item = about.get("step"), about.get("item")
        if kind == "cycle_started":
            self._cycle = about["cycle"]
            self.add("cycle")
        elif kind == "step_prehook_evaluated":
            self.add("prehook", step, item, f"{about['when']} -> {about['decision']}")
        elif kind == "step_skipped":
            self.add("skip", step, item, about["reason"])
        elif kind == "item_finalize_evaluated":
            detail = f"{about['status']} ({about['rule_id']})"
            self.add("finalize", None, self._paths[event.item_id], detail)
        elif kind.endswith("step_finished") and about["exit_code"] < 0:
            self.add("note", step, item, f"fails: {about.get('error')}")
        elif kind == "approval_requested":
            self.add("note", step, item, f"asks: {about['question']}")
        elif kind == "approval_decided":
            self.add("note", step, item, about["decision"])
        elif kind in _NOTED:
            facts = " ".join(f"{key}={about[key]}" for key in _NOTED_KEYS if key in about)
            self.add("note", detail=f"{kind} {facts}".strip())

    def _shown(self, text: str | None) -> str | None:
        return text and redact(text, self._patterns, self._secrets)[:_LONGEST_TEXT]
