"""The directory of a workspace of kind `task`, which is its steps' HOME."""

import asyncio
import os

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.sandbox import RemoveTaskHome, TaskHome
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_worker.launch import CannotStart
from orchestrator_worker.sandbox.aftermath import remove_tree
from orchestrator_worker.sandbox.layout import Layout
from orchestrator_worker.sandbox.mounts import Trail, is_under

_BENEATH = {
    "TMPDIR": ".tmp",
    "XDG_RUNTIME_DIR": ".tmp",
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}


def make(home: TaskHome, directory: str) -> None:
    if home.is_private:
        os.makedirs(directory, mode=0o700, exist_ok=True)
    elif not any(is_under(os.path.realpath(directory), root) for root in home.shareable_roots):
        lack = f"{directory} is no longer under a shareable root"
        raise CannotStart(f"[FILE_SHARING_PATH_OUTSIDE_CEILING] {lack}")


def move_in(home: TaskHome, layout: Layout) -> dict[str, str]:
    """Return the variables of a step that lives there."""
    env = {name: f"{layout.directory}/{path}" for name, path in _BENEATH.items()}
    temporary = env["TMPDIR"]
    if not os.path.lexists(temporary):
        os.makedirs(temporary, mode=0o700, exist_ok=True)
    if layout.mounts.kind_at(temporary) != "write" and not os.path.islink(temporary):
        layout.mounts.set(Trail(temporary), "scratch")
    return env | {
        "HOME": layout.directory,
        "ORCHESTRATOR_GLOBAL_SKILLS": ":".join(home.skills),
        "ORCHESTRATOR_READABLE_PATHS": ":".join([*(e.real for e in layout.readable), *home.skills]),
    }


@handles(RemoveTaskHome)
async def remove(_: object, call: Call, request: RemoveTaskHome) -> None:
    try:
        await asyncio.to_thread(remove_tree, request.work_dir)
    except OSError as error:
        message = f"cannot remove {request.work_dir}: {error.strerror}"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Remove it by hand.") from None
