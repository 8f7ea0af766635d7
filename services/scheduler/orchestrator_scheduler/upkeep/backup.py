"""An online backup: a directory that is laid out as a data directory.

The order of the copies makes them consistent. Whatever points at something is copied before it:
auditd's cursors before the outboxes, our cursor before sessiond's events, and our tables before
the log files and keys that they name.
"""

import asyncio
import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

from orchestrator_bus.access import Access
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.upkeep import BackedUp, BackUp
from orchestrator_bus.sizes import format_size
from orchestrator_bus.version import VERSION
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.settings import Settings
from orchestrator_core.storage import files, upkeep
from orchestrator_core.times import format_time
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import metadata
from orchestrator_scheduler.upkeep import databases, retention

_KEYS = "secrets"


@handles(BackUp)
async def back_up(scheduler: Scheduler, call: Call, request: BackUp) -> BackedUp:
    if request.include_keys:
        call.require(Access.ADMIN, "a backup with --include-keys")
    target, trees = Path(request.path), _trees(scheduler.settings)
    about = {
        "version": VERSION,
        "created_at": format_time(time.time()),
        "database": scheduler.database.engine.name,
        "includes_keys": request.include_keys,
    }
    async with retention.exclusive:
        with files.explained(f"write the backup {target}"):
            _check(target, trees)
            has_keys = trees[_KEYS].exists()
            if not request.include_keys:
                del trees[_KEYS]
            # Named after the request, so that its retry clears away what a crash left.
            draft = target.with_name(f"{target.name}.incomplete-{call.request_id[-8:]}")
            await asyncio.to_thread(shutil.rmtree, draft, ignore_errors=True)
            draft.mkdir(mode=0o700)
            try:
                await _copy(scheduler, trees, draft)
                size = await asyncio.to_thread(_seal, draft, target, about)
            except Exception:
                await asyncio.to_thread(shutil.rmtree, draft, ignore_errors=True)
                raise
    message = f"Backup written to {target} ({format_size(size)})"
    if has_keys and not request.include_keys:
        message += ". It has no secret keys: keep a copy of them, or use --include-keys"
    reply = BackedUp(
        path=str(target),
        size_bytes=size,
        includes_keys=request.include_keys,
        message=message,
        request_id=call.request_id,
    )
    return await scheduler.commit(call, lambda _: reply)


def _trees(settings: Settings) -> dict[str, Path]:
    """The directories that a backup can hold, by their names in it."""
    home = settings.data_dir.path
    return {
        "logs": settings.data_dir.logs,
        "archive/events": settings.event_archive_dir,
        "stores": home / "stores",
        _KEYS: home / _KEYS,
    }


def _check(target: Path, trees: dict[str, Path]) -> None:
    if not target.is_absolute() or "\0" in str(target):
        problem, remedy = "is not an absolute path", "Give one on the daemon's host."
    elif os.path.lexists(target):
        problem, remedy = "already exists", "A backup never overwrites. Choose a new name."
    elif not target.parent.is_dir():
        problem, remedy = "is in no directory", f"Create {target.parent} on the daemon's host."
    elif any(target.resolve().is_relative_to(tree.resolve()) for tree in trees.values()):
        problem, remedy = "is inside what it would copy", "Choose a place elsewhere."
    else:
        return
    raise OrchestratorError(Code.INVALID_ARGUMENT, f"{target} {problem}", remedy)


async def _copy(scheduler: Scheduler, trees: dict[str, Path], draft: Path) -> None:
    dumps = draft / scheduler.settings.data_dir.databases.name
    dumps.mkdir(mode=0o700)
    await _fetch_dumps(scheduler, databases.FOLLOWERS, dumps)
    async with scheduler.log_files.kept():
        await upkeep.dump(scheduler.database, metadata, dumps)
        await _fetch_dumps(scheduler, databases.FOLLOWED, dumps)
        for name, source in trees.items():
            await asyncio.to_thread(files.copy_tree, source, draft / name)


async def _fetch_dumps(
    scheduler: Scheduler, services: list[databases.Service], dumps: Path
) -> None:
    data_dir = scheduler.settings.data_dir
    for service in services:
        name = await databases.ask(scheduler, service.dump, databases.LONG_SECS)
        try:
            await asyncio.to_thread(shutil.move, data_dir.private / name, dumps)
        finally:
            (data_dir.private / name).unlink(missing_ok=True)


def _seal(draft: Path, target: Path, about: dict[str, Any]) -> int:
    """Give the backup its label and its name, once all of it is on the disk. Return its size."""
    files.sync_tree(draft)
    label = draft / "backup.json"
    label.touch(mode=0o600)
    label.write_text(json.dumps(about, indent=2) + "\n")
    files.sync(label)
    files.sync(draft)
    target.mkdir(mode=0o700)  # This fails if the name was taken meanwhile, and a rename might not.
    draft.rename(target)
    files.sync(target.parent)
    return files.tree_size(target)
