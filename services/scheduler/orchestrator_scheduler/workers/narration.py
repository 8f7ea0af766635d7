"""Storing what agent programs do, while they do it."""

from orchestrator_bus.operations.drivers import Narrate
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.engine.inputs import Narrated
from orchestrator_scheduler.scheduler import Scheduler


@handles(Narrate)
async def narrate(scheduler: Scheduler, call: Call, request: Narrate) -> dict[str, str]:
    def change(_: Batch) -> dict[str, str]:
        task = scheduler.fleet.get(call.caller.actor).runs.get(request.run)
        if not task:
            return {}
        given = Narrated(request.run, request.first, request.events, request.session)
        scheduler.board.advance(task, given)
        return dict(task.runs[request.run].lane.job.data["permissions"])

    return await scheduler.writer.submit(change)
