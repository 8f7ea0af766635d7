"""The operations of `store`."""

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.daemon import Message
from orchestrator_bus.operations.stores import (
    DeleteEntry,
    Entry,
    EntryPage,
    GetEntry,
    ListEntries,
    PruneStore,
    PutEntry,
)
from orchestrator_core.manifests.model import NAME
from orchestrator_core.projects import DEFAULT_PROJECT
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.stores.provider import Change
from orchestrator_scheduler.stores.store import Store, check_key
from orchestrator_scheduler.tasks.lookup import own_project


@handles(GetEntry)
async def get(scheduler: Scheduler, call: Call, request: GetEntry) -> Entry:
    store = await _open(scheduler, call, request.project, request.store)
    if entry := await store.provider.get(check_key(request.key)):
        return entry
    remedy = f"List the keys with: orchestrator store list {store.name} --project {store.project}"
    raise OrchestratorError(Code.NOT_FOUND, f"key '{request.key}' not found", remedy)


@handles(ListEntries)
async def list_entries(scheduler: Scheduler, call: Call, request: ListEntries) -> EntryPage:
    store = await _open(scheduler, call, request.project, request.store)
    entries, done = await store.provider.list(request.limit, request.cursor)
    for entry in entries:
        entry["value"] = entry["value"][: request.cut_at]
    return EntryPage(entries=entries, cursor=request.cursor + len(entries), done=done)


@handles(PutEntry)
async def put(scheduler: Scheduler, call: Call, request: PutEntry) -> Message:
    store = await _open(scheduler, call, request.project, request.store)
    if request.task_id and not NAME.fullmatch(request.task_id):
        message = f"{request.task_id!r:.60} is not a task id"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Correct it, or leave it out.")
    task_id = request.task_id or _calling_task(scheduler, call)
    write = await store.put(request.key, request.value, task_id)

    def change(batch: Batch) -> None:
        if call.caller.project:  # A step that is being killed must not bring its project back.
            scheduler.catalog.require_project(store.project)
        # An entry needs a project, since that is what deletes it in the end.
        scheduler.catalog.change(batch, scheduler.catalog.new_projects({store.project}), [])
        if write:
            write(batch)

    return await _commit(scheduler, call, change, f"stored key '{request.key}' in '{store.name}'")


@handles(DeleteEntry)
async def delete(scheduler: Scheduler, call: Call, request: DeleteEntry) -> Message:
    store = await _open(scheduler, call, request.project, request.store)
    change = await store.provider.delete(check_key(request.key))
    message = f"deleted key '{request.key}' from '{store.name}'"
    return await _commit(scheduler, call, change, message)


@handles(PruneStore)
async def prune(scheduler: Scheduler, call: Call, request: PruneStore) -> Message:
    store = await _open(scheduler, call, request.project, request.store)
    change = await store.provider.prune(store.spec.retention)
    return await _commit(scheduler, call, change, f"pruned store '{store.name}'")


async def _open(scheduler: Scheduler, call: Call, named: str | None, store: str) -> Store:
    project = own_project(call, named) or DEFAULT_PROJECT
    return await scheduler.look(lambda _: Store(scheduler, project, store, call))


async def _commit(scheduler: Scheduler, call: Call, change: Change | None, text: str) -> Message:
    def finish(batch: Batch) -> Message:
        if change:
            change(batch)
        return Message(message=text, request_id=call.request_id)

    return await scheduler.commit(call, finish)


def _calling_task(scheduler: Scheduler, call: Call) -> str | None:
    run = call.caller.actor.removeprefix("run:")
    workers = scheduler.fleet.workers.values()
    return next((worker.runs[run].id for worker in workers if run in worker.runs), None)
