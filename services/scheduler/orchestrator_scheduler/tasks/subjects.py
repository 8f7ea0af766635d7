"""Which task a request is about, when it does not name one."""

from orchestrator_bus.operations.tasks import RetryItem, StartTask
from orchestrator_core.runtime.call import Call
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.subjects import identifies
from orchestrator_scheduler.tasks.control import newest_startable
from orchestrator_scheduler.tasks.lookup import find_item, locate


@identifies(RetryItem)
async def identify_retry(scheduler: Scheduler, call: Call, request: RetryItem) -> None:
    await scheduler.database.read(lambda db: locate(db, call, find_item(db, request.item).task_id))


@identifies(StartTask)
async def identify_start(scheduler: Scheduler, call: Call, request: StartTask) -> None:
    await scheduler.look(
        lambda batch: locate(batch.connection, call, request.task or newest_startable(batch, call))
    )
