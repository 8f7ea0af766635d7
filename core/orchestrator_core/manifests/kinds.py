"""The kinds of resource, and the names that users call them by."""

import re
from dataclasses import dataclass
from typing import ClassVar

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.model import Model, Text
from orchestrator_core.manifests.policy import ExecutionProfile, RuntimePolicy
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.manifests.workspace import Workspace

API_VERSION = "orchestrator.dev/v2"


class Project(Model):
    closed: ClassVar[bool] = True

    description: str | None = None


class StepTemplate(Model):
    closed: ClassVar[bool] = True

    prompt: Text
    description: str | None = None


@dataclass(frozen=True)
class Kind:
    model: type[Model]
    plural: str
    short_name: str | None = None
    is_global: bool = False

    @property
    def name(self) -> str:
        return self.model.__name__

    @property
    def snake_name(self) -> str:
        return re.sub(r"\B(?=[A-Z])", "_", self.name).lower()


# In the order of an export.
KINDS = {
    kind.name: kind
    for kind in (
        Kind(Project, "projects", is_global=True),
        Kind(RuntimePolicy, "runtimepolicies"),
        Kind(Workspace, "workspaces", "ws"),
        Kind(ExecutionProfile, "executionprofiles"),
        Kind(Agent, "agents"),
        Kind(StepTemplate, "steptemplates"),
        Kind(Workflow, "workflows", "wf"),
    )
}


def find_kind(word: str) -> Kind:
    """Take a kind as it is typed: in any case, singular or plural, or its short name."""
    wanted = re.sub("[-_]", "", word).lower()
    for kind in KINDS.values():
        if wanted in (kind.name.lower(), kind.plural, kind.short_name):
            return kind
    plurals = ", ".join(kind.plural for kind in KINDS.values())
    raise OrchestratorError(
        Code.INVALID_ARGUMENT, f"unknown resource kind {word!r}", f"Use one of: {plurals}."
    )
