"""Manifests, and the resources that they declare."""

from dataclasses import field
from typing import Any, Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.errors import Diagnostic
from orchestrator_bus.operation import Operation

MAX_MANIFEST_BYTES = 16 * 2**20

Document = dict[str, Any]
Action = Literal["created", "updated", "unchanged", "deleted"]


class ResourceChange(TypedDict):
    kind: str
    name: str
    project: str | None  # None for a global kind.
    action: Action
    defines: str | None  # The kind, if this is a CustomResourceDefinition.


class Preview(TypedDict):
    changes: list[ResourceChange]
    warnings: list[Diagnostic]


class Applied(Preview):
    version: int
    request_id: str


class Removal(TypedDict):
    message: str
    warnings: list[Diagnostic]  # About the resources that it leaves unable to work.


class Proposal(Removal):
    is_custom: bool  # An instance of a custom kind, which nothing else depends on.


class Deleted(Removal):
    request_id: str


class ValidateManifest(Operation[Preview], name="manifest.validate", access=Access.READ_ONLY):
    """Check a manifest against the stored resources, and say what applying it would change."""

    manifest: bytes
    project: str | None = None
    directory: str | None = None  # Relative workspace paths start here.
    prune: bool = False


class ApplyManifest(
    Operation[Applied], name="resource.apply", access=Access.OPERATOR, target="resource_manifest"
):
    """Store every resource of a manifest, or none of them if it has an error."""

    manifest: bytes
    project: str | None = None
    directory: str | None = None  # Relative workspace paths start here.
    prune: bool = False  # Delete the resources of the manifest's kinds that it does not name.
    keep_work_dirs: bool = False  # Refuse to move an existing Workspace.


class ListResources(Operation[list[Document]], name="resource.list", access=Access.READ_ONLY):
    """List resources by name, without their specs."""

    kind: str
    project: str | None = None
    labels: dict[str, str] = field(default_factory=dict)


class GetResource(Operation[Document], name="resource.get", access=Access.READ_ONLY):
    """Read one resource."""

    resource: str  # `<kind>/<name>`
    project: str | None = None


class ExportResources(Operation[list[Document]], name="manifest.export", access=Access.READ_ONLY):
    """Read the resources of one project, or of all, as documents that can be applied again."""

    project: str | None = None


class PreviewDelete(Operation[Proposal], name="resource.preview_delete", access=Access.READ_ONLY):
    """Say what deleting a resource would remove, or why it cannot be deleted."""

    resource: str  # `<kind>/<name>`
    project: str | None = None


class DeleteResource(
    Operation[Deleted], name="resource.delete", access=Access.OPERATOR, target="resource"
):
    """Delete a resource. A project takes its resources and tasks with it."""

    resource: str  # `<kind>/<name>`
    project: str | None = None
