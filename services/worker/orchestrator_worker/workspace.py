"""The scheduler's questions about a workspace's files."""

import asyncio
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.workers import (
    MAX_ITEMS,
    CheckWorkspace,
    FindItems,
    PathProblem,
    RemoveSpills,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles

if TYPE_CHECKING:
    from orchestrator_worker.worker import Worker


def inside(work_dir: str, relative: str) -> Path:
    """A path of the workspace. It must stay there once symbolic links are resolved."""
    path = Path(work_dir, relative)
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(work_dir)):
        raise OrchestratorError(
            Code.PATH_OUTSIDE_WORKSPACE,
            f"{relative} leads out of the workspace {work_dir}",
            "Use a path inside work_dir.",
        )
    return path


def ignored_directory(work_dir: str, relative: str) -> Path:
    """Make a directory that git ignores. One that has the user's files in it is left as it is."""
    path = inside(work_dir, relative)
    path.mkdir(parents=True, exist_ok=True)
    with os.scandir(path) as entries:
        if not any(entries) and not path.samefile(work_dir):
            (path / ".gitignore").write_text("*\n")
    return path


@handles(CheckWorkspace)
async def check(_: object, call: Call, request: CheckWorkspace) -> list[PathProblem]:
    return await asyncio.to_thread(lambda: list(_problems(request)))


@handles(FindItems)
async def find_items(_: object, call: Call, request: FindItems) -> list[str]:
    return await asyncio.to_thread(_find_items, request)


@handles(RemoveSpills)
async def remove_spills(worker: "Worker", call: Call, request: RemoveSpills) -> None:
    await asyncio.to_thread(
        shutil.rmtree, worker.home.agent_state(request.task), ignore_errors=True
    )
    directory = inside(request.work_dir, request.artifacts_dir) / request.task
    await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)


def _problems(request: CheckWorkspace) -> Iterator[PathProblem]:
    for field, path in [("work_dir", "."), *request.paths]:
        try:
            if field == "work_dir":
                require_directory(request.work_dir)
            inside(request.work_dir, path)
        except OrchestratorError as error:
            yield PathProblem(
                field=field, code=error.code, message=error.message, remedy=error.remedy
            )


def require_directory(work_dir: str) -> None:
    if not os.path.isdir(work_dir):
        raise OrchestratorError(
            Code.WORK_DIR_NOT_FOUND,
            f"{work_dir} is not a directory",
            "Create it. A relative path starts at the directory that you apply from.",
        )


def _find_items(request: FindItems) -> list[str]:
    require_directory(request.work_dir)
    root = os.path.realpath(request.work_dir)
    paths = {_target_file(root, file) for file in request.files}
    for directory in request.directories:
        top = os.path.relpath(os.path.realpath(inside(root, directory)), root)
        for parent, _, names in os.walk(os.path.join(root, top), onerror=_unless_absent):
            prefix = os.path.relpath(parent, root)
            paths.update(
                name if prefix == "." else f"{prefix}/{name}"
                for name in names
                if name.endswith(".md") and name.lower() != "readme.md"
            )
            if len(paths) > MAX_ITEMS:
                break
    if len(paths) > MAX_ITEMS:
        raise OrchestratorError(
            Code.RESOURCE_EXHAUSTED,
            f"a task may have at most {MAX_ITEMS:,} items",
            "Narrow qa_targets, or split the work over several tasks.",
        )
    return sorted(paths)


def _unless_absent(error: OSError) -> None:
    """A directory that cannot be read would otherwise drop its items without a word."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        message = f"cannot read {error.filename}: {error.strerror}"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Make it readable.")


def _target_file(root: str, file: str) -> str:
    path = Path(os.path.realpath(os.path.join(root, file.replace("\0", "?"))))
    if not path.is_relative_to(root) or not os.path.isfile(path):
        raise OrchestratorError(
            Code.TARGET_FILE_INVALID,
            f"{file} is not a file inside the workspace {root}",
            "Give a path that is relative to the workspace.",
        )
    return str(path.relative_to(root))
