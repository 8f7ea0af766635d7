"""One hash of a whole workspace, which tells whether it has changed since a person looked."""

import asyncio
import hashlib
import os
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import islice

from orchestrator_bus.operations.workspaces import DigestWorkspace
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_worker import git
from orchestrator_worker.paths import spared_paths
from orchestrator_worker.worker import Worker
from orchestrator_worker.workspace import require_directory

MOST_FILES = 20_000  # Outside a repository, where nothing says which ones matter.


@handles(DigestWorkspace)
async def handle_digest(worker: Worker, call: Call, request: DigestWorkspace) -> str:
    spared = [*request.spared, str(worker.home.data_dir)]
    return await asyncio.to_thread(digest, request.work_dir, spared)


def digest(work_dir: str, spared: list[str]) -> str:
    require_directory(work_dir)
    if fingerprint := git.fingerprint(work_dir, spared):
        return fingerprint
    hashed = hashlib.sha256()
    for line in islice(_files(work_dir, spared_paths(work_dir, spared)), MOST_FILES):
        hashed.update(os.fsencode(f"{line}\0"))
    return hashed.hexdigest()


def _files(root: str, spared: Container[str]) -> Iterator[str]:
    """In path order. Links are not followed, and what cannot be read counts by its name."""
    left = [""]
    while left:
        path = left.pop()
        full, line = os.path.join(root, path), path
        with suppress(OSError):
            if os.path.isdir(full) and not os.path.islink(full):
                inside = (os.path.join(path, name) for name in os.listdir(full))
                left += sorted((each for each in inside if each not in spared), reverse=True)
                continue
            status = os.lstat(full)
            line = f"{path}\0{status.st_size}\0{status.st_mtime_ns}"
        yield line
