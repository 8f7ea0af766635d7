"""What the engine asks of the catalog and of stores, on a scheduler in this process."""

import asyncio
import json

import pytest

from orchestrator_bus import Code, OrchestratorError
from orchestrator_bus.access import Access
from orchestrator_bus.data_dir import DataDir
from orchestrator_bus.link import Link
from orchestrator_bus.operations.resources import ApplyManifest
from orchestrator_bus.operations.secrets import RevokeKey
from orchestrator_bus.operations.stores import GetEntry
from orchestrator_core.manifests.stores import SecretStore
from orchestrator_core.runtime.call import Call
from orchestrator_core.settings import Settings
from orchestrator_core.storage.database import Database
from orchestrator_scheduler.main import MIGRATIONS
from orchestrator_scheduler.resources.apply import apply
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.secrets.keys import revoke
from orchestrator_scheduler.stores import entries, put_entry
from support.install import resource
from support.resources import refusal


async def start(path, *documents):
    data_dir = DataDir(path)
    data_dir.create()
    settings = Settings(
        data_dir=data_dir,
        control_plane_dir=path,
        uds_max_role=Access.ADMIN,
        database_url=None,
        workers=0,
        slots=1,
        drain_secs=1,
        lease_secs=1,
        stall_timeout_mins=1,
        event_retention_days=0,
        log_retention_days=0,
        task_retention_days=0,
        event_cleanup_interval_secs=3600,
        event_archive_enabled=False,
        event_archive_dir=path,
        log_level="error",
        log_format="json",
    )
    database = Database.open(settings, "scheduler", MIGRATIONS)
    scheduler = Scheduler(settings, database, Link(data_dir.service_socket, "scheduler", "test"))
    await store(scheduler, *documents)
    return scheduler


def handle(scheduler, handler, request):
    call = Call(
        {"caller": ["uid:0", "admin"]}, request, f"req-{id(request)}-{scheduler.catalog.version}"
    )
    return scheduler.outbox.perform(call, lambda: handler(scheduler, call, request))


def store(scheduler, *documents):
    return handle(scheduler, apply, ApplyManifest(manifest=json.dumps(documents).encode()))


def test_secrets_follow_their_store_and_its_key(tmp_path):
    async def scenario():
        scheduler = await start(tmp_path, resource("SecretStore", "s", data={"A": "1", "B": "2"}))
        catalog, file = scheduler.catalog, tmp_path / "secrets/keys/primary.key"
        assert [*catalog.specs("default", SecretStore)["s"].data] == ["A", "B"]

        away = file.rename(tmp_path / "away")
        assert refusal(catalog.secrets, "default", "s").code == Code.SECRET_UNREADABLE
        assert catalog.secret_values("default") == ()
        away.rename(file)
        catalog.secrets("default", "s").clear()
        assert catalog.secrets("default", "s") == {"A": "1", "B": "2"}
        assert (catalog.secret_values("default"), catalog.secret_values("other")) == (
            ("1", "2"),
            (),
        )

        await store(scheduler, resource("SecretStore", "s", data={"A": "3"}))
        assert catalog.secret_values("default") == ("3",)
        assert refusal(catalog.secrets, "default", "absent").code == Code.NOT_FOUND

        await handle(scheduler, revoke, RevokeKey(secret_key="primary", force=True))
        assert refusal(catalog.secrets, "default", "s").code == Code.SECRET_UNREADABLE
        assert catalog.secret_values("default") == ()

    asyncio.run(scenario())


@pytest.mark.parametrize("provider", ["local", "file"])
def test_the_engine_puts_entries_under_the_store_s_rules(tmp_path, provider):
    async def scenario():
        declared = resource("WorkflowStore", "s", provider=provider, schema={"type": "integer"})
        scheduler = await start(tmp_path, declared)

        await put_entry(scheduler, "default", "s", "k", "1", "a-task")
        for project, value, code in (
            ("default", "x", "schema_violation"),
            ("gone", "2", "not_found"),
        ):
            with pytest.raises(OrchestratorError) as caught:
                await put_entry(scheduler, project, "s", "k", value, None)
            assert caught.value.code == code

        request = GetEntry(store="s", key="k")
        call = Call({"caller": ["uid:0", "admin"]}, request, "req")
        assert (await entries.get(scheduler, call, request))["value"] == "1"

    asyncio.run(scenario())
