"""The metrics of Attention. An episode runs from an item's opening or reopening to its end."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, func, select

from orchestrator_scheduler.attention.tables import changes, items
from orchestrator_scheduler.metrics.sheet import Sheet

Spell = tuple[float, float]  # A time in which an item was open or claimed.


def measure(connection: Connection, project: str, sheet: Sheet) -> None:
    ours, is_unresolved = items.c.project == project, items.c.state != "resolved"
    labels = items.c.kind, items.c.severity
    active = select(*labels, func.count()).where(ours, is_unresolved).group_by(*labels)
    for kind, severity, count in connection.execute(active):
        sheet.gauge("attention_active", count, (kind, severity))
    feed = (
        select(items.c.id, changes.c.change, changes.c.created_at, *labels)
        .join_from(items, changes, changes.c.item_id == items.c.id)
        .where(ours, is_unresolved | (items.c.resolved_at >= sheet.window.start))
        .where(changes.c.change != "recurred")
        .order_by(items.c.id, changes.c.id)
    )
    spells: list[Spell] = []
    for _, of_item in groupby(connection.execute(feed).all(), itemgetter(0)):
        _replay(of_item, sheet, spells)
    _spread(spells, sheet)


def _replay(of_item: Iterable[Any], sheet: Sheet, spells: list[Spell]) -> None:
    began = waiting_since = None
    is_claimed = False
    for _, change, at, kind, severity in of_item:
        if change in ("opened", "reopened"):
            began, waiting_since, is_claimed = at, at, False
            sheet.observe("attention_open_total", at, 1, (kind, severity))
        elif change == "woken":
            waiting_since = at
        elif change == "claimed":
            if began and not is_claimed:
                sheet.observe("attention_time_to_claim_seconds", at, at - began)
            is_claimed = True
        else:
            if waiting_since:
                spells.append((waiting_since, at))
            waiting_since = None
            if began and change == "resolved":
                sheet.observe("attention_time_to_resolution_seconds", at, at - began)
    if waiting_since:
        spells.append((waiting_since, sheet.window.end))


def _spread(spells: list[Spell], sheet: Sheet) -> None:
    """Give each bucket its share, at a cost that does not grow with the length of a spell."""
    window, width = sheet.window, sheet.window.bucket_secs
    seconds: defaultdict[int, float] = defaultdict(float)
    steps: Counter[int] = Counter()  # How many more spells fill this bucket than the one before.
    for since, until in spells:
        since, until = max(since, window.start), min(until, window.end)
        if since < until:
            first, last = window.bucket_of(since), window.bucket_of(until)
            seconds[first] -= since - first
            seconds[last] += until - last
            steps[first] += 1
            steps[last] -= 1
    filling = 0
    for bucket in range(window.bucket_of(window.start), window.bucket_of(window.end) + 1, width):
        filling += steps[bucket]
        if share := round(seconds[bucket] + filling * width, 6):
            sheet.observe("process_human_attention_seconds", max(bucket, window.start), share)
