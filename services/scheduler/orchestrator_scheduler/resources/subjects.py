"""What a change to resources is filed under."""

from orchestrator_bus.access import Access, covers
from orchestrator_bus.operations.resources import ApplyManifest, DeleteResource
from orchestrator_bus.operations.secrets import SetSecret
from orchestrator_core.manifests.documents import Document
from orchestrator_core.manifests.kinds import Project
from orchestrator_core.projects import SYSTEM_PROJECT
from orchestrator_core.runtime.call import Call
from orchestrator_scheduler.resources.manifest import parse
from orchestrator_scheduler.resources.queries import split_reference
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.subjects import identifies


@identifies(ApplyManifest)
async def identify_apply(scheduler: Scheduler, call: Call, request: ApplyManifest) -> None:
    """Only for a request that may not reach its handler, so that others are parsed once."""
    is_trusted = covers(call.caller.access, Access.OPERATOR) and not call.caller.project
    if not (is_trusted and call.has_envelope):
        name_documents(call, (await parse(scheduler, request)).documents)


def name_documents(call: Call, documents: list[Document]) -> set[str]:
    """Fill in the call's subject, and return the projects that the documents write to."""
    subject = call.subject
    projects = {each.name if each.kind.model is Project else each.project for each in documents}
    if len(named := projects - {""}) == 1:
        subject.project = min(named)
    elif projects == {""}:
        subject.project = SYSTEM_PROJECT
    if len(documents) == 1:  # A bundle has no single identity.
        subject.target_type = documents[0].kind.snake_name
        subject.target_id = documents[0].name
        subject.action = f"resource.{subject.target_type}.apply"
    return projects - {""}


@identifies(DeleteResource)
async def identify_delete(scheduler: Scheduler, call: Call, request: DeleteResource) -> None:
    subject = call.subject
    kind, name = await scheduler.look(
        lambda _: split_reference(scheduler.catalog, request.resource)
    )
    if not kind.is_custom:
        subject.action = f"resource.{kind.snake_name}.delete"
    subject.target_type, subject.target_id = kind.snake_name, name
    if kind.is_global:
        subject.project = name if kind.model is Project else SYSTEM_PROJECT


@identifies(SetSecret)
async def identify_secret(scheduler: Scheduler, call: Call, request: SetSecret) -> None:
    call.subject.action = "resource.secret_store.apply"
