"""What is odd about a task's history. It takes one pass, and remembers only what is still open."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import get_args

from orchestrator_bus.operations.history import Anomaly, Escalation, Severity, TraceSummary
from orchestrator_bus.operations.workers import Exit
from orchestrator_core.templates import ENGINE_OWNED, OVERRIDABLE
from orchestrator_core.times import format_time
from orchestrator_scheduler.engine.state import run_id
from orchestrator_scheduler.history.cycles import CYCLE_ENDS
from orchestrator_scheduler.history.entries import name_of
from orchestrator_scheduler.history.past import (
    SKIP,
    STARTS,
    STEP_EVENTS,
    TASK_ENDS,
    Outline,
    PastEvent,
    PastRun,
    Redact,
    StepKey,
    has_failed,
    run_number,
)

RULES: dict[str, tuple[Severity, Escalation]] = {
    "duplicate_runner": ("error", "intervene"),
    "overlapping_cycles": ("error", "intervene"),
    "overlapping_steps": ("error", "intervene"),
    "degenerate_loop": ("error", "intervene"),
    "sandbox_denied": ("error", "intervene"),
    "low_output": ("warning", "intervene"),
    "missing_step_end": ("warning", "attention"),
    "orphan_command": ("warning", "attention"),
    "nonzero_exit": ("warning", "attention"),
    "unexpanded_template_var": ("warning", "attention"),
    "incarnation_boundary": ("warning", "attention"),
    "long_running": ("info", "notice"),
    "empty_cycle": ("info", "notice"),
}
# The rules have no use for these, of which there can be one for each item.
IGNORED = ("step_prehook_evaluated", "item_finalize_evaluated", "artifacts_parsed")

_MOST_LISTED = 100  # Of each rule.
_LONG_SECS = 600
_SANDBOX = ("sandbox_denied", "sandbox_network_blocked", "sandbox_resource_exceeded")
# After one of these the engine may drop a step that has no process, or begin it again.
_BREAKS = {
    *("task_failed", "task_cancelled", "task_paused", "task_resumed", "resume_executed"),
    *("orphaned_items_recovered", "auto_rollback", "auto_rollback_failed", "scheduler_restarted"),
}
# Git and curl write `@{u}`, `^{tree}` and `%{http_code}`.
_PLACEHOLDER = re.compile(r"(?<![$@^%])\{([a-z][a-z0-9_]*)\}")
_AWK_PROGRAMS = {"print", "next", "exit", "getline"}
# If one of these seems to survive, it was in a value.
_ALWAYS_SET = (ENGINE_OWNED | OVERRIDABLE) - {
    "prompt_file",
    "item_worktree_path",
    "item_branch",
    "task_branch",
    "base_commit",
}


@dataclass
class _OpenStep:
    start: PastEvent
    may_be_dropped: bool = False
    is_interactive: bool = False
    elapsed_secs: float = 0


def examine(
    events: Iterable[PastEvent],
    runs: Iterable[PastRun],
    outline: Outline,
    redact: Redact,
    pruned_at: float | None = None,
) -> tuple[list[Anomaly], TraceSummary]:
    """Both events and runs come in order. Runs from before `pruned_at` have lost their events."""
    examination = _Examination(outline, redact, runs, pruned_at)
    for event in events:
        examination.take(event)
    return examination.conclude()


class _Examination:
    def __init__(
        self, outline: Outline, redact: Redact, runs: Iterable[PastRun], pruned_at: float | None
    ) -> None:
        self._outline, self._redact, self._pruned_at = outline, redact, pruned_at
        self._runs = iter(runs)
        self._next_run = next(self._runs, None)
        self._listed: list[Anomaly] = []
        self._fired: Counter[str] = Counter()
        self._said: set[tuple[str, ...]] = set()  # For the rules that speak once of a step.
        self._totals: Counter[str] = Counter()
        self._open: dict[StepKey, _OpenStep] = {}
        self._live: set[int] = set()  # The numbers of the runs that have not ended.
        self._streaks: dict[tuple[int, str], tuple[int, str, float]] = {}
        self._denials: dict[str, tuple[int, float]] = {}
        self._cycle = self._steps_in_cycle = 0
        self._has_runner = False
        self._began: float | None = None
        self._ended: float | None = None

    def take(self, event: PastEvent) -> None:
        kind = event.type
        if kind in STEP_EVENTS:
            self._take_step(event)
        elif kind == "step_heartbeat":
            self._take_heartbeat(event)
        elif kind == "cycle_started":
            self._begin_cycle(event)
        elif kind == "agent_question" and event.key in self._open:
            self._open[event.key].is_interactive = True
        elif kind in _SANDBOX:
            count, at = self._denials.get(event.step, (0, event.at))
            self._denials[event.step] = count + 1, at
        elif kind == "scheduler_restarted":
            self._fire("incarnation_boundary", event.at, "the daemon restarted while the task ran")
        elif kind in ("task_started", "task_resumed"):
            self._began, self._ended = event.at if self._began is None else self._began, None
        if kind in _BREAKS:
            self._has_runner = False
            for step in self._open.values():
                step.may_be_dropped = not step.start.run_id
        if kind in CYCLE_ENDS:
            self._end_cycle(event)

    def conclude(self) -> tuple[list[Anomaly], TraceSummary]:
        self._take_runs(None)
        for step in list(self._open.values()):
            run = step.start.run_id
            if run_number(run) not in self._live if run else self._ended is not None:
                self._give_up(step)
            else:
                self._judge_length(step, step.elapsed_secs, "has run for")
        for (_, step_id), (count, item_id, at) in self._streaks.items():
            if count >= 3:
                message = f"the last {count} runs of {step_id} failed, for item {item_id}"
                self._fire("degenerate_loop", at, message)
        for step_id, (count, at) in self._denials.items():
            self._fire("sandbox_denied", at, f"the sandbox stopped {step_id} {count} time(s)")
        counts = {
            severity: sum(n for rule, n in self._fired.items() if RULES[rule][0] == severity)
            for severity in get_args(Severity)
        }
        began, ended = self._began, self._ended
        summary = TraceSummary(
            total_cycles=self._totals["cycles"],
            total_steps=self._totals["steps"],
            total_commands=self._totals["commands"],
            failed_commands=self._totals["failures"],
            anomaly_counts=counts,
            wall_time_secs=None if began is None or ended is None else round(ended - began, 3),
        )
        rank = list(get_args(Severity)).index
        return sorted(self._listed, key=lambda e: (rank(e["severity"]), e["at"])), summary

    def _take_step(self, event: PastEvent) -> None:
        key = event.key
        earlier = self._open.pop(key, None)
        if event.type in STARTS or event.type == SKIP:
            self._totals["steps"] += 1
            self._steps_in_cycle += 1
        if event.type not in STARTS:
            if earlier:
                self._judge_length(earlier, event.payload.get("duration_ms", 0) / 1000, "took")
            return
        if earlier and earlier.start.payload["cycle"] != event.payload["cycle"]:
            self._give_up(earlier)
        elif earlier and not earlier.may_be_dropped:
            message = f"{name_of(event)} started again before it had finished"
            self._fire("overlapping_steps", event.at, message)
        self._open[key] = _OpenStep(event, is_interactive=key[1] in self._outline.interactive)
        if event.run_id:
            self._take_runs(run_number(event.run_id))

    def _take_heartbeat(self, event: PastEvent) -> None:
        if not (step := self._open.get(event.key)):
            return
        step.elapsed_secs = secs = event.payload["elapsed_secs"]
        if secs >= 90 and event.payload["stagnant_heartbeats"] >= 3 and not step.is_interactive:
            message = f"{name_of(event)} printed next to nothing for 90 s, {secs} s in"
            self._fire_once("low_output", event.at, message, event.step)

    def _begin_cycle(self, event: PastEvent) -> None:
        self._totals["cycles"] += 1
        self._cycle, self._steps_in_cycle = event.payload["cycle"], 0
        if self._cycle == 1 and self._has_runner:
            self._fire("duplicate_runner", event.at, "cycle 1 started again while the task ran")
        self._has_runner = True

    def _end_cycle(self, event: PastEvent) -> None:
        if event.type in TASK_ENDS:
            self._ended = event.at
        elif (number := event.payload["cycle"]) < self._cycle:
            message = f"cycle {number} ended after cycle {self._cycle} had started"
            self._fire("overlapping_cycles", event.at, message)
        elif self._cycle and not self._steps_in_cycle:
            self._fire("empty_cycle", event.at, f"cycle {number} ran and skipped no step")

    def _take_runs(self, started: int | None) -> None:
        """Take the runs up to the one whose start was just seen, or all that are left."""
        while (run := self._next_run) and (started is None or run.number <= started):
            self._next_run = next(self._runs, None)
            if run.ended_at is None:
                self._live.add(run.number)
            # An invariant's command has no step events, and may be meant to exit non-zero.
            if not run.step.startswith("invariant:"):
                self._take_run(run, has_start=run.number == started)

    def _take_run(self, run: PastRun, *, has_start: bool) -> None:
        self._totals["commands"] += 1
        if run.worker and not has_start and run.started_at > (self._pruned_at or -1):
            self._fire("orphan_command", run.started_at, f"{self._name(run)} has no step start")
        key = (run.order_no, run.step)
        if has_failed(run.exit_code):
            at = run.ended_at or run.started_at
            self._totals["failures"] += 1
            self._fire("nonzero_exit", at, f"{self._name(run)} exited with {run.exit_code}")
            self._streaks[key] = self._streaks.get(key, (0,))[0] + 1, run.item_id, at
        elif run.exit_code not in (None, Exit.INTERRUPTED):
            self._streaks.pop(key, None)
        for name in _doubtful_names(run.template):
            if f"{{{name}}}" in run.shown:
                message = f"{{{name}}} in the command of {run.step} was given no value"
                self._fire_once("unexpanded_template_var", run.started_at, message, run.step, name)

    def _give_up(self, step: _OpenStep) -> None:
        if not step.may_be_dropped:
            message = f"{name_of(step.start)} started and never finished"
            self._fire("missing_step_end", step.start.at, message)

    def _judge_length(self, step: _OpenStep, secs: float, verb: str) -> None:
        """A step with no process only waits: for its chain's steps, or for a person."""
        if secs > _LONG_SECS and step.start.run_id and not step.is_interactive:
            self._fire("long_running", step.start.at, f"{name_of(step.start)} {verb} {secs:.0f} s")

    def _name(self, run: PastRun) -> str:
        return f"run {run_id(self._outline.task_id, run.number)} of {run.step}"

    def _fire_once(self, rule: str, at: float, message: str, *about: str) -> None:
        if (rule, *about) not in self._said:
            self._said.add((rule, *about))
            self._fire(rule, at, message)

    def _fire(self, rule: str, at: float, message: str) -> None:
        self._fired[rule] += 1
        if self._fired[rule] <= _MOST_LISTED:
            severity, escalation = RULES[rule]
            self._listed.append(
                Anomaly(
                    rule=rule,
                    severity=severity,
                    escalation=escalation,
                    message=self._redact(message),
                    at=format_time(at),
                )
            )


@lru_cache(maxsize=256)
def _doubtful_names(template: str) -> list[str]:
    return sorted(set(_PLACEHOLDER.findall(template)) - _ALWAYS_SET - _AWK_PROGRAMS)
