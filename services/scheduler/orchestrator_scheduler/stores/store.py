"""One store of one project: its rules, and the provider that keeps its entries."""

from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.stores import MAX_KEY_BYTES, MAX_VALUE_BYTES
from orchestrator_core.manifests.model import NAME, NAME_RULE
from orchestrator_core.manifests.stores import StoreBackendProvider, WorkflowStore
from orchestrator_core.runtime.call import Call
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.stores.commands import CommandProvider
from orchestrator_scheduler.stores.files import FileProvider
from orchestrator_scheduler.stores.local import LocalProvider
from orchestrator_scheduler.stores.provider import Change, Provider

if TYPE_CHECKING:
    from orchestrator_scheduler.scheduler import Scheduler

_UNDECLARED = WorkflowStore()


class Store:
    """Make one inside `scheduler.look`. `call` is the mutation that it serves, if there is one."""

    def __init__(self, scheduler: "Scheduler", project: str, name: str, call: Call | None) -> None:
        for what, given in (("project", project), ("store", name)):
            if not NAME.fullmatch(given):
                _refuse(f"{given!r:.60} is not a valid {what} name", NAME_RULE)
        self.project, self.name = project, name
        self.spec = scheduler.catalog.specs(project, WorkflowStore).get(name, _UNDECLARED)
        self._scheduler, self._call = scheduler, call
        self.provider = self._provider()

    async def put(self, key: str, value: str, task_id: str | None) -> Change | None:
        check_key(key)
        if len(value.encode()) > MAX_VALUE_BYTES:
            raise OrchestratorError(
                Code.RESOURCE_EXHAUSTED,
                f"a store value may have at most {MAX_VALUE_BYTES >> 20} MiB",
                "Write it to a file, and store the file's path.",
            )
        schema = self.spec.schema
        if schema and (problems := await self._scheduler.checker.check_value(schema, value)):
            found = "; ".join(each.located() for each in problems[:3])
            raise OrchestratorError(
                Code.SCHEMA_VIOLATION,
                f"the value does not pass the schema of store '{self.name}': {found}",
                f"See it with: orchestrator describe workflowstore/{self.name} -p {self.project}",
            )
        return await self.provider.put(key, value, task_id)

    def _provider(self) -> Provider:
        scheduler, name = self._scheduler, self.spec.provider
        if name == "local":
            return LocalProvider(scheduler.database, self.project, self.name)
        if name == "file":
            root = Path(self.spec.base_path or scheduler.settings.data_dir.stores)
            return FileProvider(root / self.project / self.name, self._reserve)
        declared = scheduler.catalog.specs("", StoreBackendProvider).get(name)
        if not declared or not declared.commands:
            raise OrchestratorError(
                Code.STORE_PROVIDER_FAILED,
                f"the provider '{name}' of store '{self.name}' no longer exists",
                "Apply that StoreBackendProvider again, or give the store another provider.",
            )
        is_unsafe = scheduler.catalog.policy(self.project).runner.policy != "allowlist"
        return CommandProvider(
            scheduler.commands,
            name,
            declared.commands,
            self.project,
            self.name,
            inherits_environment=is_unsafe,
            before_write=self._reserve,
        )

    async def _reserve(self) -> None:
        if self._call:  # Writing a file again does no harm; of a command we cannot know that.
            once = None if self.spec.provider == "file" else Code.STORE_PROVIDER_FAILED
            await self._scheduler.outbox.reserve(self._call, once=once)


async def put_entry(
    scheduler: "Scheduler", project: str, store: str, key: str, value: str, task_id: str | None
) -> None:
    """A write of the engine's own, which has no audit record."""

    def find(_: Batch) -> Store:
        scheduler.catalog.require_project(project)
        return Store(scheduler, project, store, None)

    change = await (await scheduler.look(find)).put(key, value, task_id)

    def commit(batch: Batch) -> None:
        scheduler.catalog.require_project(project)  # It may have been deleted meanwhile.
        if change:
            change(batch)

    await scheduler.writer.submit(commit)


def check_key(key: str) -> str:
    if not 0 < len(key.encode()) <= MAX_KEY_BYTES:
        _refuse(f"a key has 1 to {MAX_KEY_BYTES} bytes", "Use another key.")
    return key


def _refuse(message: str, remedy: str) -> NoReturn:
    raise OrchestratorError(Code.INVALID_ARGUMENT, message, remedy)
