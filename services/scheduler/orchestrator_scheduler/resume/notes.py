"""What a person should know before a resume: what it leaves out, and what it leaves failed."""

from collections.abc import Iterable, Iterator

from orchestrator_bus.operations.resume import Mode
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import marks
from orchestrator_scheduler.engine.cuts import is_of_items
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Item
from orchestrator_scheduler.resume.boundaries import Place
from orchestrator_scheduler.resume.obstacles import items_at, others_open
from orchestrator_scheduler.resume.preview import Trail
from orchestrator_scheduler.resume.situation import Situation

_MOST_NAMED = 10


def notes(situation: Situation, place: Place, mode: Mode, likely: Trail) -> Iterator[str]:
    task, plan = situation.task, situation.task.plan
    for step_id in sorted({run.step.id for run in task.runs.values()}):
        yield f"Step '{step_id}' may still be running, on a worker that fell silent."
    if situation.is_overtaken:
        yield "A later task of an earlier resume has run since, and may have changed the files."
    if mode != "continue_task":
        yield from _about_steps_left_out(situation, place, likely)
        yield from _about_other_items(situation, place, mode, likely)
        keeps_its_place = task.status == "paused" and mode == "retry_item"
        if plan.workflow.loop.last_cycle > 1 and not keeps_its_place:
            yield "The loop begins again at cycle 1, and later cycles leave out no step."
    held = [e for e, why in likely.skipped.items() if why == "failure_stands"]
    if held := [each for each in held if each not in likely.started]:
        yield f"Held back by a failure that stands: {_named(held)}."
    if likely.task.status == "failed":
        yield "Even if every step succeeds, the task is expected to end as failed."
    if situation.applied:
        now = {step.id: _what_it_does(step) for _, step in situation.applied.enabled_steps()}
        if changed := [e.id for e in plan.steps if now.get(e.id) != _what_it_does(e)]:
            yield f"Changed in the workflow since, but run as they were: {_named(changed)}."
    if likely.is_full or (situation.total_items > len(task.items) and not place.item):
        yield "The task is large, so its steps are listed from a sample of its work."


def _about_steps_left_out(situation: Situation, place: Place, likely: Trail) -> Iterator[str]:
    task, cut, items = situation.task, situation.cut(place.step_id), items_at(situation, place)
    orders = {mark.order for item in items for mark in Standing(task, item).marks}
    failed = [step.id for step in task.plan.steps if task.plan.order[step.id] in orders]
    if kept := [each for each in failed if each in cut.before]:
        yield f"Failed before the boundary, and still counted as failed: {_named(kept)}."
    undone = [
        step.id
        for step in cut.before.values()
        if step.id not in kept and not all(_has_passed(situation, step, each) for each in items)
    ]
    if undone:
        yield f"Left out, although they were skipped, never reached or failed: {_named(undone)}."
    if unchecked := [each for each in failed if each in cut.onward and each not in likely.started]:
        yield f"Not expected to run again, so their failure is dropped: {_named(unchecked)}."
    elif cut.step.id not in likely.started:
        yield f"Step '{cut.step.id}' itself is not expected to run."


def _about_other_items(
    situation: Situation, place: Place, mode: Mode, likely: Trail
) -> Iterator[str]:
    task, plan = situation.task, situation.task.plan
    if not (count := others_open(situation, place)):
        return
    if mode != "retry_item":
        yield f"The child leaves out {count} other item(s) that have failed or are unfinished."
        return
    if unfinished := situation.unfinished_items:
        yield f"{unfinished} unfinished item(s) run as well."
    if count > unfinished:
        yield f"{count - unfinished} other item(s) stay failed."
        shared = (e for e in plan.steps if e.id in likely.started and not is_of_items(plan, e))
        if shipping := [step.id for step in shared if marks.ships(task, step)]:
            yield f"Run for the whole task, in spite of those items: {_named(shipping)}."


def _has_passed(situation: Situation, step: Step, item: Item) -> bool:
    ran = situation.last_run(step, item)
    return bool(step.chain_steps or (ran and ran.exit_code == 0))


def _what_it_does(step: Step) -> tuple[object, ...]:
    return step.command, step.template, step.capability, step.prehook


def _named(step_ids: Iterable[str]) -> str:
    ids = [*step_ids]
    more = len(ids) - _MOST_NAMED
    return ", ".join(ids[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
