"""A place in a series of pages, which all show the history as it stood at one event."""

import re
from typing import NamedTuple, Self

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.runtime.records import canonical_hash
from orchestrator_scheduler.history.past import PROJECTION_VERSION


class Place(NamedTuple):
    up_to: int
    after: int = -1  # The goal, which no event makes, is at 0.
    since: int = 0  # Where the series before ended, for a follower.
    waiting: tuple[int, ...] = ()  # The starts with no run that a follower last saw as running.

    @classmethod
    def read(cls, cursor: str, *series: object) -> Self:
        if re.fullmatch(r"([0-9a-f]{1,15}\.){3,1000}[0-9a-f]{12}", cursor):
            up_to, after, since, *waiting = (int(part, 16) for part in cursor.split(".")[:-1])
            place = cls(up_to, after, since, tuple(waiting))
            if place.write(*series) == cursor:
                return place
        raise OrchestratorError(
            Code.INVALID_ARGUMENT,
            "the cursor is not one for this task and these categories",
            "Give the task and the categories of the page that it came with, or leave it out.",
        )

    def write(self, *series: object) -> str:
        """`series` is whatever else must stay the same from page to page."""
        seal = canonical_hash([PROJECTION_VERSION, self, series])[:12]
        return "".join(f"{each:x}." for each in (*self[:3], *self.waiting)) + seal
