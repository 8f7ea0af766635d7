"""How an item stands, given what its own steps and the task's steps did.

A task-scoped step counts for every item. Its outcome is kept once, on the task's sheet, and laid
under each item's when read, so that such a step costs the same whatever the number of items.
"""

from orchestrator_scheduler.engine import opinions
from orchestrator_scheduler.engine.state import FAILING, SUCCESSFUL, Item, Mark, RoleResult, Task

_NEVER = RoleResult(at=0)


class Standing:
    def __init__(self, task: Task, item: Item) -> None:
        self._sheets = (task.position.sheet, item.sheet)
        self._item = item

    @property
    def marks(self) -> list[Mark]:
        """The marks that still stand, oldest first."""
        ours, its = self._sheets
        if not ours.marks and not its.marks:
            return []
        repaired_at = max(ours.repaired_at, its.repaired_at)
        marks = sorted((*ours.marks.values(), *its.marks.values()), key=lambda mark: mark.at)
        return [mark for mark in marks if not (mark.repairable and mark.at < repaired_at)]

    @property
    def status(self) -> str | None:
        opinion = self.opinion
        return opinion.status if opinion else self.set_status[0]

    @property
    def set_status(self) -> tuple[str | None, int]:
        """The latest from an `on_success` or `on_failure`, and its time."""
        ours, its = self._sheets
        latest = its if its.status_at > ours.status_at else ours
        return latest.status, latest.status_at

    @property
    def opinion(self) -> opinions.Opinion | None:
        """What an agent has said, if it holds. It can fail an item, but never excuse a failure."""
        if not (opinion := opinions.of(self._item.values)):
            return None
        status, at = self.set_status
        if opinion.status in FAILING:
            return (
                opinion if opinion.at > at or (opinion.at == at and status in SUCCESSFUL) else None
            )
        has_failed = self.marks or self._item.tickets or self.failed("fix") or self.failed("retest")
        is_overruled = at >= opinion.at or status not in (None, *SUCCESSFUL)
        return None if has_failed or is_overruled or self._item.sheet.held_back else opinion

    def role(self, role: str) -> RoleResult:
        ours, its = self._sheets[0].roles.get(role, _NEVER), self._sheets[1].roles.get(role, _NEVER)
        return its if its.at > ours.at else ours

    def ran(self, role: str) -> bool:
        return self.role(role).exit_code is not None

    def skipped(self, role: str) -> bool:
        return self.role(role).at > 0 and not self.ran(role)

    def failed(self, role: str) -> bool:
        return self.ran(role) and not self.role(role).passed

    def artifacts(self, kind: str | None = None) -> int:
        counts = [sheet.artifacts for sheet in self._sheets]
        return sum(each.get(kind, 0) if kind else sum(each.values()) for each in counts)
