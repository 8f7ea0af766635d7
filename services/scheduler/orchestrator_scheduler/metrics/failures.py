"""The metrics of runs: failures that repeat, and loops that get nowhere."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from orchestrator_bus.operations.workers import Exit
from orchestrator_scheduler.metrics.sheet import Sheet
from orchestrator_scheduler.metrics.tables import tallies
from orchestrator_scheduler.tables import runs

TASKS_AT_ONCE = 500
_DEGENERATE_STREAK = 3
_PAIR = runs.c.task_id, runs.c.order_no, runs.c.step
_HAS_VERDICT = runs.c.exit_code != int(Exit.INTERRUPTED)  # Nor has one that is still running.


@dataclass
class Tally:
    first_run_at: float | None = None
    last_run_at: float | None = None
    runs: int = 0
    pairs: int = 0
    repeated_failures: int = 0
    degenerate_pairs: int = 0


def measure(connection: Connection, project: str, sheet: Sheet) -> None:
    """A task's stored tally serves unless the window begins among its runs."""
    start = sheet.window.start
    names = ("runs", "pairs", "repeated_failures", "degenerate_pairs")
    ours, is_inside = tallies.c.project == project, tallies.c.first_run_at >= start
    sums = select(*(func.sum(tallies.c[name]).label(name) for name in names)).where(ours, is_inside)
    total = Counter({k: int(v or 0) for k, v in connection.execute(sums).one()._asdict().items()})
    cut = select(tallies.c.task_id).where(ours, ~is_inside, tallies.c.last_run_at >= start)
    task_ids = connection.scalars(cut).all()
    for at in range(0, len(task_ids), TASKS_AT_ONCE):
        for each in tally(connection, task_ids[at : at + TASKS_AT_ONCE], start).values():
            total.update({name: getattr(each, name) for name in names})
    sheet.ratio("process_repeated_failure_rate", total["repeated_failures"], total["runs"])
    sheet.ratio("process_degenerate_loop_rate", total["degenerate_pairs"], total["pairs"])


def tally(connection: Connection, task_ids: Sequence[str], since: float = 0) -> dict[str, Tally]:
    """Sum up the runs that began at `since` or later. Earlier ones still add to a streak."""
    is_counted = runs.c.started_at >= since
    pairs = (
        select(
            runs.c.task_id,
            func.min(runs.c.started_at).label("first"),
            func.max(runs.c.started_at).label("last"),
            func.count().filter(is_counted).label("runs"),
            func.count().filter(_HAS_VERDICT, runs.c.exit_code != 0).label("failures"),
        )
        .where(runs.c.task_id.in_(task_ids))
        .group_by(*_PAIR)
        .subquery()
    )
    query = select(
        pairs.c.task_id,
        func.min(pairs.c.first),
        func.max(pairs.c.last),
        func.sum(pairs.c.runs),
        func.count().filter(pairs.c.runs > 0),
        func.max(pairs.c.failures),
    ).group_by(pairs.c.task_id)
    found, suspects = {task_id: Tally() for task_id in task_ids}, []
    for task_id, first, last, run_count, pair_count, failures in connection.execute(query):
        found[task_id] = Tally(first, last, int(run_count), pair_count)
        if failures > 1:
            suspects.append(task_id)
    _count_streaks(connection, suspects, since, found)
    return found


def _count_streaks(
    connection: Connection, task_ids: list[str], since: float, found: dict[str, Tally]
) -> None:
    query = select(*_PAIR, runs.c.exit_code, runs.c.started_at).where(
        runs.c.task_id.in_(task_ids), _HAS_VERDICT
    )
    streaks: dict[tuple[str, int, str], int] = {}
    degenerate = set()
    in_order = connection.execute(query.order_by(runs.c.task_id, runs.c.number))
    for task_id, order_no, step, exit_code, started_at in in_order:
        pair = (task_id, order_no, step)
        if not exit_code:
            streaks.pop(pair, None)
            continue
        streak = streaks[pair] = streaks.get(pair, 0) + 1
        if streak > 1 and started_at >= since:
            found[task_id].repeated_failures += 1
            if streak >= _DEGENERATE_STREAK and pair not in degenerate:
                degenerate.add(pair)
                found[task_id].degenerate_pairs += 1
