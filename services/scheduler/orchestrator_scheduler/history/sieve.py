"""The events that the database can rule out for some categories, without our reading them.

It only saves time: what passes is still judged by `categories`.
"""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, and_, func, or_

from orchestrator_bus.envelope import pack
from orchestrator_bus.operations.history import Category
from orchestrator_scheduler.engine.plan import SETUP
from orchestrator_scheduler.history import categories
from orchestrator_scheduler.history.past import FINISHES, SKIP, STARTS
from orchestrator_scheduler.history.reader import Reader
from orchestrator_scheduler.tables import events

_MOST_STEPS_SOUGHT = 20
# The types, other than a step's own, of which a task can have one for each item or more.
_PLENTIFUL = (
    *("step_prehook_evaluated", "item_finalize_evaluated", "artifacts_parsed", "invariant_passed"),
    *("ticket_created", "ticket_closed", "item_isolation_prepared", "checkpoint_created"),
    *categories.LEFT_OUT,
)
_COMMONEST = ("step_started", "step_finished", "step_prehook_evaluated", "item_finalize_evaluated")


def sieve(past: Reader, wanted: Sequence[Category]) -> ColumnElement[bool]:
    outline = past.outline
    known = [*outline.types, SETUP]
    steps = [step for step in known if categories.of_step(step, outline) in wanted]
    wants_steps = "step" in wanted or "test" in wanted
    # For each type, what an event of it must meet; None if it cannot be wanted.
    demands: dict[str, ColumnElement[bool] | None] = {
        kind: None for kind in _PLENTIFUL if categories.of_type(kind) not in wanted
    }
    if not wants_steps:
        demands[SKIP] = None
    # An adaptive plan has steps of its own, and its planner's failure is routine.
    if not outline.is_adaptive and len(steps) < min(len(known), _MOST_STEPS_SOUGHT):
        find = func.instr if past.connection.dialect.name == "sqlite" else func.pg_catalog.position
        named = [find(events.c.payload, pack("step_id") + pack(step)) > 0 for step in steps]
        troubled = [~events.c.routine] * ("failure" in wanted)
        demands |= dict.fromkeys(STARTS, or_(*named) if named else None)
        demands |= dict.fromkeys(FINISHES, or_(*troubled, *named) if troubled or named else None)
    # One by one and the commonest first, which SQLite does faster than NOT IN.
    ordered = sorted(demands.items(), key=lambda each: (each[0] not in _COMMONEST, each[0]))
    return and_(
        *(
            events.c.type != kind if demand is None else or_(events.c.type != kind, demand)
            for kind, demand in ordered
        )
    )
