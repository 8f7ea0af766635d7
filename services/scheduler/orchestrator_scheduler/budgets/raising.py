"""What follows when the engine has raised a task's budget."""

from sqlalchemy import select

from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.budgets import families
from orchestrator_scheduler.budgets.tables import members
from orchestrator_scheduler.engine.concerns import Relief
from orchestrator_scheduler.engine.inputs import Tick
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import tasks


def spread(scheduler: Scheduler, batch: Batch, task: Task) -> None:
    """Store it, and let every task go on that was paused for lack of it."""
    connection, board = batch.connection, scheduler.board
    accounts = [each for each in task.accounts if each.owner]
    for account in accounts:
        if account.warned and not account.is_low:
            scheduler.inbox.hear(task.project, account.warned, [Relief(["budget_threshold"])])
            account.warned = None
        families.save(connection, account)
    family = select(members.c.task_id).where(members.c.owner.in_(each.owner for each in accounts))
    # One that paused in this very batch is still running in its row.
    halted = select(tasks).where(tasks.c.id.in_(family), tasks.c.status.in_(("paused", "running")))
    for row in connection.execute(halted.order_by(tasks.c.number)).all():
        board.advance(board.open(connection, row), Tick())
