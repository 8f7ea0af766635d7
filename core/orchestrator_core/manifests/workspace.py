"""Workspace: the directory that steps run in."""

import math
from collections.abc import Mapping
from typing import ClassVar, Literal

from orchestrator_core.manifests.agent import HealthPolicy
from orchestrator_core.manifests.model import InnerPath, Model, Name, Positive, Text
from orchestrator_core.manifests.report import Report

_NOT_FOR_TASKS = {
    "qa_targets": "TASK_WORKSPACE_QA_FIELDS_FORBIDDEN",
    "ticket_dir": "TASK_WORKSPACE_QA_FIELDS_FORBIDDEN",
    "self_referential": "TASK_WORKSPACE_SELF_REFERENTIAL_FORBIDDEN",
    "isolation": "TASK_WORKSPACE_GIT_CHECKPOINT_FORBIDDEN",
}


class Workspace(Model):
    spellings: ClassVar[Mapping[str, str]] = {"root_path": "work_dir"}

    kind: Literal["code_repo", "task"] = "code_repo"
    work_dir: InnerPath = ""
    qa_targets: list[InnerPath] = []
    ticket_dir: InnerPath = ""
    artifacts_dir: InnerPath = ""
    self_referential: bool = False
    health_policy: HealthPolicy = HealthPolicy()
    max_concurrent_tasks: Positive | None = None
    isolation: Literal["none", "git_worktree"] = "none"
    setup: Text | None = None
    copy_files: list[InnerPath] = []
    test_targets: dict[Name, Text] = {}

    @property
    def is_isolated(self) -> bool:
        return self.isolation == "git_worktree"

    @property
    def task_limit(self) -> float:
        return self.max_concurrent_tasks or (math.inf if self.is_isolated else 1)

    @property
    def tickets(self) -> str:
        return self.ticket_dir or "docs/ticket"

    @property
    def artifacts(self) -> str:
        return self.artifacts_dir or ".orchestrator/artifacts"

    @property
    def spared(self) -> list[str]:
        """The directories that hold our files, and not the user's work."""
        return [self.tickets, self.artifacts]

    def check(self, report: Report) -> None:
        for at, path in enumerate(self.copy_files):
            if path.startswith(("/", "~")) or ".." in path.split("/") or not path.strip("./"):
                message = f"{path!r:.60} does not name something inside work_dir"
                remedy = "Give a relative path, such as `.env`."
                report.error("path_outside_workspace", ("copy_files", at), message, remedy)
        if self.kind == "task":
            self._check_task_kind(report)
        elif not self.work_dir and not any(
            map(report.is_faulty, ("work_dir", "root_path", "kind"))
        ):
            remedy = "Add `work_dir: .` for the directory that you apply from."
            report.error("CODE_REPO_WORK_DIR_REQUIRED", "work_dir", "is required", remedy)

    def _check_task_kind(self, report: Report) -> None:
        for field, code in _NOT_FOR_TASKS.items():
            if getattr(self, field) not in ("", [], False, "none"):
                report.error(code, field, "is not for a workspace of kind `task`", "Remove it.")
