"""`file-sharing.yaml`: the host paths that a workspace of kind `task` may be given."""

import os
import stat
from pathlib import Path
from typing import ClassVar

import structlog

from orchestrator_bus.data_dir import DataDir
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.manifests.model import Model, Text
from orchestrator_scheduler.resources.settings_files import read_settings

log = structlog.get_logger()


class _Skill(Model):
    closed: ClassVar[bool] = True

    path: Text


class _Sharing(Model):
    closed: ClassVar[bool] = True

    shareableRoots: list[Text] = []
    globalSkills: list[_Skill] = []


class _File(Model):
    closed: ClassVar[bool] = True

    fileSharing: _Sharing = _Sharing()


class FileSharing:
    """It is read at start. A fault in it stops the tasks that depend on it, and no others."""

    def __init__(self, data_dir: DataDir) -> None:
        self.file = data_dir.path / "file-sharing.yaml"
        self.private_root = data_dir.path / "task-homes"
        self.roots: list[str] = []
        self.skills: list[str] = []
        self._fault: OrchestratorError | None = None
        try:
            self._read()
        except OrchestratorError as error:
            self._fault = error
        try:
            self.require_trusted_skills([])
        except OrchestratorError as error:
            log.error("file_sharing_refused", error=error.message, remedy=error.remedy)

    def require_shareable(self, what: str, path: str) -> str:
        """Return where it leads."""
        if self._fault:
            raise self._fault
        real = os.path.realpath(os.path.expanduser(path.replace("\0", "?")))
        if "$" in path:
            problem, remedy = "holds a variable", "Write the path out."
        elif not any(Path(real).is_relative_to(root) for root in self.roots):
            problem = "is under no shareable root"
            remedy = (
                f"Add one to fileSharing.shareableRoots in {self.file}, and restart the daemon."
            )
        else:
            return real
        raise OrchestratorError(Code.FILE_SHARING_PATH_OUTSIDE_CEILING, f"{what} {problem}", remedy)

    def require_trusted_skills(self, writable: list[str]) -> None:
        """Every task reads them as instructions, so nobody else may be able to change them."""
        if self._fault:
            raise self._fault
        for skill in self.skills:
            if doubt := _doubt(Path(skill), [os.path.realpath(self.private_root), *writable]):
                raise OrchestratorError(
                    Code.FILE_SHARING_GLOBAL_SKILL_UNTRUSTED,
                    f"the skill directory {skill} {doubt}",
                    f"Put that right, or take it out of {self.file} and restart the daemon.",
                )

    def _read(self) -> None:
        if self.file.exists():
            sharing = read_settings(self.file, _File, Code.INVALID_ARGUMENT).fileSharing
            self.roots = [*map(self._absolute, sharing.shareableRoots)]
            self.skills = [self._absolute(each.path) for each in sharing.globalSkills]

    def _absolute(self, path: str) -> str:
        if "$" in path or "\0" in path or not os.path.isabs(expanded := os.path.expanduser(path)):
            message = f"{self.file}: {path!r} is not an absolute path"
            raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Begin it with / or ~/.")
        return os.path.realpath(expanded)


def _doubt(skill: Path, writable: list[str]) -> str | None:
    if not os.path.isdir(skill):
        return "is not a directory"
    status = skill.stat()
    if status.st_uid != os.geteuid():
        return "has another owner"
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return "can be written by its group or by everyone"
    overlapping = (e for e in writable if skill.is_relative_to(e) or Path(e).is_relative_to(skill))
    return next((f"overlaps {each}, which tasks can write" for each in overlapping), None)
