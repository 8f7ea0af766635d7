"""The copies of a task that a preview walks, and the changed plans that it walks them by."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

from orchestrator_core.expressions import compile_expression
from orchestrator_core.manifests.step import Prehook, Step
from orchestrator_core.manifests.workflow import Finalize, Loop
from orchestrator_scheduler.engine.plan import Plan, probe_id
from orchestrator_scheduler.engine.state import UNFINISHED, Item, Task, Traffic

_ALWAYS = Prehook(when="true")  # Not the same as none, with which a step may be held back.


def copy_of(task: Task, wanted: Item | None) -> tuple[Task, Item | None]:
    """A whole task with just the items that were sampled, and the wanted one among them."""
    pair = replace(task, traffic=Traffic(), first_live=0), wanted
    task, wanted = deepcopy(pair, {id(task.plan): task.plan})
    for order_no, item in enumerate(task.items, 1):
        item.order_no = order_no
    task.finished_items = sum(item.status not in UNFINISHED for item in task.items)
    task.failed_items = sum(item.failing for item in task.items)
    for name in map(probe_id, task.plan.workflow.safety.invariants):
        for values in (task.values, *(item.values for item in task.items)):
            if name in values:  # A walk finds no protected files, so there must have been none.
                values[name] = values[name]._replace(text="{}")
    return task, wanted


def make_likely(task: Task, unknown: set[str]) -> None:
    """No made-up output can answer a condition, so one that reads such output lets its step run."""

    def is_blind(when: str | None) -> bool:
        return bool(when and compile_expression(when).names & {*unknown, "vars", "context"})

    def change(step: Step) -> dict[str, Any]:
        return {"prehook": _ALWAYS} if step.prehook and is_blind(step.prehook.when) else {}

    rules = [rule for rule in task.plan.workflow.finalize.rules if is_blind(rule.when)]
    task.plan = _changed(task.plan, change, is_blind, {"finalize": Finalize()} if rules else {})


def make_widest(task: Task) -> None:
    """Take away all that could keep a step from running, so that a walk meets each that can."""
    workflow, position = task.plan.workflow, task.position
    may_roll_back = workflow.safety.may_roll_back

    def change(step: Step) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "prehook": None,
            "repeatable": step.repeatable or may_roll_back,
            "behavior": step.behavior.model_copy(update={"on_success": None}),
        }
        if step.mode == "item_select":  # Any item may win, so it gives way to a step that is idle.
            fields |= {"builtin": "loop_guard", "is_guard": step.guards, "scope": "task"}
        return fields

    # One further cycle shows what any would.
    cycles = min(workflow.loop.last_cycle, position.cycle + 2)
    loop = Loop(mode="fixed", max_cycles=cycles, stop_when_no_unresolved=False)
    task.plan = _changed(task.plan, change, bool, {"loop": loop, "finalize": Finalize()})
    for item in task.items:
        item.sits_out = item.sits_out and not (may_roll_back and item.finalized_in)
    for sheet in (position.sheet, *(item.sheet for item in task.items)):
        sheet.marks, sheet.streaks, sheet.held_back, sheet.halted_by = {}, {}, None, None
    for lane in (*position.lanes, *(item.lane for item in task.items)):
        lane.failed = False


def _changed(
    plan: Plan,
    change: Callable[[Step], dict[str, Any]],
    is_forced: Callable[[str | None], bool],
    fields: dict[str, Any],
) -> Plan:
    def changed(step: Step) -> Step:
        own = {name: getattr(step, name) for name in Step.model_fields}  # Without what it caches.
        own["chain_steps"] = [*map(changed, step.chain_steps)]
        return Step.model_construct(**own | change(step))

    workflow = plan.workflow
    fields = fields | {
        "steps": [*map(changed, workflow.steps)],
        "dynamic_steps": [
            each.model_copy(update={"trigger": "true"}) if is_forced(each.trigger) else each
            for each in workflow.dynamic_steps
        ],
        # A make-believe planner has no plan to give.
        "adaptive": workflow.adaptive.model_copy(update={"fallback_mode": "soft_fallback"}),
    }
    return replace(plan, workflow=workflow.model_copy(update=fields))
