"""`task timeline`: a page of entries, and following their changes."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import chain, islice
from typing import get_args

from orchestrator_bus.envelope import pack
from orchestrator_bus.operations.history import (
    MOST_ENTRIES,
    Category,
    Entry,
    FollowTimeline,
    GetTimeline,
    Timeline,
    TimelineChanges,
    TurningPoint,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.notices import arrives
from orchestrator_core.runtime.service import handles
from orchestrator_scheduler.history import categories
from orchestrator_scheduler.history.cursors import Place
from orchestrator_scheduler.history.entries import Entries
from orchestrator_scheduler.history.past import (
    FINISHES,
    PROJECTION_VERSION,
    SKIP,
    STEP_EVENTS,
    Outline,
    PastEvent,
    pair,
)
from orchestrator_scheduler.history.reader import Reader, read_past
from orchestrator_scheduler.history.sieve import sieve
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import events
from orchestrator_scheduler.tasks.lookup import find_task

_GATHER_SECS = 0.05  # A follower that was woken for every step would cost more than the steps do.
_GLANCED_EVENTS = 10_000
_MOST_WAITING = 500


@handles(GetTimeline)
async def get_timeline(scheduler: Scheduler, call: Call, request: GetTimeline) -> Timeline:
    began = time.monotonic()
    project, page = await read_past(
        scheduler, call, request.task, lambda past: (past.task.project, build_page(past, request))
    )
    scheduler.samples.record(project, "timeline_projection_seconds", time.monotonic() - began)
    scheduler.samples.record(project, "timeline_response_bytes", len(pack(page)))
    return page


@handles(FollowTimeline)
async def follow(scheduler: Scheduler, call: Call, request: FollowTimeline) -> TimelineChanges:
    task_id = (await scheduler.database.read(lambda c: find_task(c, call, request.task))).id
    scheduler.excuse_caller(call, task_id)

    async def read() -> TimelineChanges:
        return await read_past(scheduler, call, task_id, lambda past: build_changes(past, request))

    with (
        scheduler.notices.listening(task_id) as news,
        scheduler.notices.listening((task_id, "at_rest")) as rest,
    ):
        changes = await read()
        is_idle = not changes["entries"] and not changes["done"]
        if is_idle and await arrives(news, within=request.wait_secs):
            await arrives(rest, within=_GATHER_SECS)
            request.cursor = changes["cursor"]
            changes = await read()
    return changes


def build_page(past: Reader, request: GetTimeline) -> Timeline:
    wanted = _wanted(request.categories)
    series = (past.task.id, wanted)
    place = Place.read(request.cursor, *series) if request.cursor else Place(past.latest)
    entries, after = _page(past, wanted, place._replace(since=0), request.limit)
    is_asked = request.turning_point and past.task.status != "completed"
    return Timeline(
        entries=entries,
        next_cursor=None if after is None else Place(place.up_to, after).write(*series),
        has_more=after is not None,
        snapshot_max_event_id=place.up_to,
        projection_version=PROJECTION_VERSION,
        history_pruned=past.is_pruned,
        task_status=past.task.status,
        turning_point=_turning_point(past) if is_asked else None,
    )


def build_changes(past: Reader, request: FollowTimeline) -> TimelineChanges:
    """One series of pages follows another, each over the events that came during the last."""
    wanted = _wanted(request.categories)
    series = (past.task.id, wanted)
    place = Place.read(request.cursor, *series) if request.cursor else Place(past.latest)
    entries, after = _page(past, wanted, place, MOST_ENTRIES)
    if after is None and not entries and place.up_to < past.latest:
        place = Place(past.latest, place.up_to, place.up_to, place.waiting)
        entries, after = _page(past, wanted, place, MOST_ENTRIES)
    states = dict.fromkeys(place.waiting, True) | {
        each["raw_event_ids"][0]: each["status"] == "running" and not each["command_run_id"]
        for each in entries
        if each["raw_event_ids"]
    }
    waiting = tuple(start for start, is_waiting in states.items() if is_waiting)[:_MOST_WAITING]
    if is_done := past.has_ended and after is None and place.up_to >= past.latest:
        entries, waiting = entries + _dropped(past, waiting), ()
    place = place._replace(after=place.up_to if after is None else after, waiting=waiting)
    return TimelineChanges(
        entries=entries,
        snapshot_max_event_id=place.up_to,
        history_pruned=past.is_pruned,
        cursor=place.write(*series),
        done=is_done,
    )


def _dropped(past: Reader, waiting: Sequence[int]) -> list[Entry]:
    """A step with no process can be dropped with no event, which is plain once the task ends."""
    make = Entries(past.outline, past.redact, {}, has_ended=True)
    return [make.of(start) for at in waiting for start in past.events(at - 1, at)]


def _wanted(named: list[Category]) -> list[Category]:
    return sorted(set(named or get_args(Category)))


def _page(
    past: Reader, wanted: list[Category], place: Place, limit: int
) -> tuple[list[Entry], int | None]:
    """The entries after a place, and where the next page begins if there is one."""
    outline, has_goal = past.outline, place.after < 0 and "goal" in wanted
    window: list[PastEvent] = []  # The events that make an entry, and those that end one.
    count, after = int(has_goal), None
    for event in past.events(place.after, place.up_to, sieve(past, wanted), at_once=limit + 1):
        makes_one = categories.of_event(event, outline) in wanted
        ends_one = event.type in STEP_EVENTS and categories.of_step(event.step, outline) in wanted
        count += makes_one or (ends_one and place.since > 0)
        if count > limit:
            after = event.id - 1
            break
        if makes_one or ends_one:
            window.append(event)
    changed = _changed(past, wanted, window, place.since) if place.since else {}
    ends = past.ends(window, place.up_to)
    make = _entries(past, [*window, *ends.values()], place.up_to)
    entries = [make.goal(past.task.created_at)] if has_goal else []
    for event in window:
        if event.id in changed:
            entries.append(make.of(changed[event.id], event))
        if categories.of_event(event, outline) in wanted:
            entries.append(make.of(event, ends.get(event.id)))
    return entries, after


def _changed(
    past: Reader, wanted: list[Category], window: list[PastEvent], since: int
) -> dict[int, PastEvent]:
    """The starts that a follower last saw as running, by the id of the event that ends each."""
    outline, paired = past.outline, {end.id for end in pair(window).values()}
    ends = [
        each
        for each in window
        if each.id not in paired and categories.of_step(each.step, outline) in wanted
        if each.type in FINISHES or (each.type == SKIP and _was_held_back(each, outline))
    ]
    return {end: start for end, start in past.starts(ends).items() if start.id <= since}


def _was_held_back(skip: PastEvent, outline: Outline) -> bool:
    """Only so is a step skipped after it has started."""
    return skip.step in outline.chains and skip.payload["reason"] == "failure_stands"


def _entries(past: Reader, about: Sequence[PastEvent], up_to: int) -> Entries:
    runs = past.runs(each.run_id for each in about)
    return Entries(past.outline, past.redact, runs, past.has_ended and up_to >= past.latest)


def _turning_point(past: Reader) -> TurningPoint | None:
    """A step's own failure is preferred to what came with it, because it has the evidence."""
    outline, up_to = past.outline, past.end_of_first(_GLANCED_EVENTS)
    failure = None
    for event in past.events(0, up_to, sieve(past, ["failure"])):
        if event.is_step_failure and not event.is_excused:
            failure = event
            break
        if categories.of_event(event, outline) == "failure" and not event.is_step_failure:
            failure = failure or event
    if failure is None:
        return None
    earlier = partial(past.events, 0, failure.id - 1, events.c.type.in_(FINISHES), backwards=True)
    own = earlier((events.c.item_id == failure.item_id) | ~events.c.routine)
    successes = list(islice((each for each in chain(own, earlier()) if each.is_success), 1))
    starts = past.starts(successes)
    make = _entries(past, [failure, *successes], past.latest)
    last = next((make.of(starts[each.id], each) for each in successes if each.id in starts), None)
    return TurningPoint(last_success=last, first_failure=make.of(failure))
