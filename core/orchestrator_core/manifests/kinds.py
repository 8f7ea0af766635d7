"""The kinds of resource, and the names that users call them by."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.custom import CustomResource, CustomResourceDefinition
from orchestrator_core.manifests.model import Model, Text
from orchestrator_core.manifests.policy import ExecutionProfile, RuntimePolicy
from orchestrator_core.manifests.stores import (
    EnvStore,
    SecretStore,
    StoreBackendProvider,
    WorkflowStore,
)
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
    short_names: tuple[str, ...] = ()
    is_global: bool = False
    custom_name: str | None = None  # Set for a kind that a CustomResourceDefinition defines.

    @classmethod
    def defined_by(cls, definition: CustomResourceDefinition) -> "Kind":
        short_names, is_global = tuple(definition.short_names), definition.scope != "namespaced"
        return cls(CustomResource, definition.plural, short_names, is_global, definition.kind)

    @property
    def name(self) -> str:
        return self.custom_name or self.model.__name__

    @property
    def snake_name(self) -> str:
        return re.sub(r"\B(?=[A-Z])", "_", self.name).lower()

    @property
    def is_custom(self) -> bool:
        """Whether it is a custom kind, or the kind that defines those."""
        return self.model in (CustomResource, CustomResourceDefinition)

    @property
    def words(self) -> set[str]:
        return set(map(as_word, (self.name, self.plural, *self.short_names)))


# The built-in kinds, in the order of an export.
KINDS = {
    kind.name: kind
    for kind in (
        Kind(Project, "projects", is_global=True),
        Kind(
            CustomResourceDefinition, "customresourcedefinitions", ("crd", "crds"), is_global=True
        ),
        Kind(StoreBackendProvider, "storebackendproviders", is_global=True),
        Kind(RuntimePolicy, "runtimepolicies"),
        Kind(Workspace, "workspaces", ("ws",)),
        Kind(ExecutionProfile, "executionprofiles"),
        Kind(EnvStore, "envstores"),
        Kind(SecretStore, "secretstores"),
        Kind(WorkflowStore, "workflowstores"),
        Kind(Agent, "agents"),
        Kind(StepTemplate, "steptemplates"),
        Kind(Workflow, "workflows", ("wf",)),
    )
}


def all_kinds(definitions: Iterable[CustomResourceDefinition]) -> dict[str, Kind]:
    """The built-in kinds and then the custom ones, by name."""
    custom = {each.kind: Kind.defined_by(each) for each in definitions}
    return KINDS | {name: custom[name] for name in sorted(custom) if name and name not in KINDS}


def as_word(typed: str) -> str:
    return re.sub("[-_]", "", typed).lower()


def find_kind(typed: str, kinds: dict[str, Kind]) -> Kind:
    """Take a kind as it is typed: in any case, singular or plural, or a short name."""
    for kind in kinds.values():
        if as_word(typed) in kind.words:
            return kind
    plurals = ", ".join(kind.plural for kind in kinds.values())
    raise OrchestratorError(
        Code.INVALID_ARGUMENT, f"unknown resource kind {typed!r}", f"Use one of: {plurals}."
    )
