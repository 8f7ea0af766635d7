"""Replacing one value of a SecretStore."""

import re
from dataclasses import replace

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.daemon import Message
from orchestrator_bus.operations.secrets import SetSecret
from orchestrator_core.manifests.kinds import KINDS
from orchestrator_core.manifests.stores import PLACEHOLDER, VARIABLE_RULE, SecretStore
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_core.templates import IDENTIFIER
from orchestrator_scheduler.scheduler import Scheduler


@handles(SetSecret)
async def set_secret(scheduler: Scheduler, call: Call, request: SetSecret) -> Message:
    catalog, project, store = scheduler.catalog, call.subject.project, request.secret_store
    if not re.fullmatch(IDENTIFIER, request.key):  # Not quoted, in case it is the value.
        raise OrchestratorError(Code.INVALID_ARGUMENT, "the key is no variable name", VARIABLE_RULE)
    # An empty value is what a script passes when it failed to get the new secret.
    if request.value in ("", PLACEHOLDER) or "\0" in request.value:
        message = f"the value is empty, is {PLACEHOLDER} or holds a NUL"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Pass the new secret.")

    def change(batch: Batch) -> Message:
        stored = catalog.get(project, KINDS["SecretStore"], store)
        old = catalog.secrets(project, store)
        if old.get(request.key) != request.value:
            spec = SecretStore.model_construct(data=old | {request.key: request.value})
            catalog.change(batch, [replace(stored, spec=spec)], [])
        verb = "rotated" if request.key in old else "added"
        message = f"{verb} key '{request.key}' in secretstore/{store} (project: {project})"
        return Message(message=message, request_id=call.request_id)

    return await scheduler.commit(call, change)
