"""How an item stands, given what its own steps and the task's steps did.

A task-scoped step counts for every item. Its outcome is kept once, on the task's sheet, and laid
under each item's when read, so that such a step costs the same whatever the number of items.
"""

from orchestrator_scheduler.engine.state import Item, Mark, RoleResult, Task

_NEVER = RoleResult(at=0)


class Standing:
    def __init__(self, task: Task, item: Item) -> None:
        self._sheets = (task.position.sheet, item.sheet)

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
        ours, its = self._sheets
        return its.status if its.status_at > ours.status_at else ours.status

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
