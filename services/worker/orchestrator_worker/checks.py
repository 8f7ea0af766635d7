"""What `check` wants to know of this machine."""

import asyncio
import os

from orchestrator_bus.operations.checks import FindMissing
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles


@handles(FindMissing)
async def find_missing(_: object, call: Call, request: FindMissing) -> list[str]:
    return await asyncio.to_thread(lambda: [e for e in request.directories if not os.path.isdir(e)])
