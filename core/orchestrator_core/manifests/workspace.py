"""Workspace: the directory that steps run in."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from orchestrator_core.manifests.agent import HealthPolicy
from orchestrator_core.manifests.model import InnerPath, Model, Positive
from orchestrator_core.manifests.report import Report


class Workspace(Model):
    spellings: ClassVar[Mapping[str, str]] = {"root_path": "work_dir"}

    kind: Literal["code_repo"] = "code_repo"
    work_dir: InnerPath = ""
    qa_targets: list[InnerPath] = []
    ticket_dir: InnerPath = ""
    artifacts_dir: InnerPath = ""
    self_referential: bool = False
    health_policy: HealthPolicy = HealthPolicy()
    max_concurrent_tasks: Positive = 1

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
        if not self.work_dir and not any(map(report.is_faulty, ("work_dir", "root_path", "kind"))):
            remedy = "Add `work_dir: .` for the directory that you apply from."
            report.error("CODE_REPO_WORK_DIR_REQUIRED", "work_dir", "is required", remedy)
