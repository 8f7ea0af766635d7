"""Recording for the broker, which keeps nothing."""

from orchestrator_auditd.auditd import Auditd
from orchestrator_bus.operation import DECLARED
from orchestrator_bus.operations.audit import RecordCall
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles, salvage


@handles(RecordCall)
async def record_call(auditd: Auditd, call: Call, request: RecordCall) -> None:
    """Its own check of the caller gives the same denial as the broker's."""

    async def answered() -> None:
        pass

    original = Call(call.header, salvage(DECLARED[request.operation], b""), call.request_id)
    try:
        await auditd.reads.serve(original, answered)
    finally:
        call.is_recorded = original.is_recorded
