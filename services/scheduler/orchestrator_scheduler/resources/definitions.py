"""Checks of definitions against each other, and of custom resources against their definitions.

They take time, so they run before the commit; `Scheduler.custom_lock` keeps them true until then.
"""

from typing import NamedTuple, cast

from orchestrator_core.manifests.custom import CustomResource, CustomResourceDefinition
from orchestrator_core.manifests.documents import Definitions, Document, definitions_after
from orchestrator_core.manifests.kinds import API_VERSION, KINDS, Kind, as_word
from orchestrator_core.manifests.report import Report
from orchestrator_core.manifests.support import UNSUPPORTED_KINDS
from orchestrator_scheduler.resources.catalog import Catalog, Resource
from orchestrator_scheduler.resources.hooks import check_commands
from orchestrator_scheduler.resources.manifest import Manifest, report_bad_schema
from orchestrator_scheduler.scheduler import Scheduler


class _Instance(NamedTuple):
    name: str
    content: CustomResource
    report: Report


async def check_custom(scheduler: Scheduler, manifest: Manifest) -> None:
    if not manifest.has_custom:
        return
    before = manifest.stored_definitions
    after = definitions_after(before, manifest.documents)
    stored = await scheduler.look(lambda _: _staying(scheduler.catalog, manifest))
    changed = {}
    for document in manifest.documents:
        if isinstance(new := document.spec, CustomResourceDefinition):
            old = before.get(document.name)
            _check_names(document, new, after)
            if old:
                _check_identity(scheduler.catalog, document, old, new)
            await check_commands(scheduler, document.report, new)
            for index, version in enumerate(new.versions):
                at = ("spec", "versions", index, "schema")
                await report_bad_schema(scheduler, document, at, version.schema)
            changed[document.name] = document
    for name, definition in after.items():
        if name in changed and changed[name].report.is_faulty("spec"):
            continue
        written = [
            _Instance(each.name, each.spec, each.report)
            for each in manifest.documents
            if isinstance(each.spec, CustomResource) and each.kind.name == definition.kind
        ]
        staying = [_as_instance(each, manifest) for each in stored.get(definition.kind, ())]
        if definition.scope == "singleton":
            _check_single([*staying, *written])
        for instance in [*written, *staying] if name in changed else written:
            if not await _check_instance(scheduler, definition, instance):
                break


def _staying(catalog: Catalog, manifest: Manifest) -> dict[str, list[Resource]]:
    """By kind, the stored custom resources that the manifest neither replaces nor prunes."""
    touched: list[Document | Resource] = [*manifest.documents, *manifest.to_prune(catalog)]
    going = {(each.project, each.kind.name, each.name) for each in touched}
    return {
        kind: [
            each for each in catalog.instances(kind) if (each.project, kind, each.name) not in going
        ]
        for kind in catalog.kinds.keys() - KINDS.keys()
    }


def _as_instance(stored: Resource, manifest: Manifest) -> _Instance:
    project = f" (project: {stored.project})" if stored.project else ""
    label = f"stored {stored.kind.name.lower()} '{stored.name}'{project}"
    report = Report(manifest.diagnostics, label, None)
    return _Instance(stored.name, cast(CustomResource, stored.spec), report)


def _check_names(document: Document, new: CustomResourceDefinition, everyone: Definitions) -> None:
    built_in = [word for kind in KINDS.values() for word in kind.words]
    built_in += [as_word(name + ending) for name in UNSUPPORTED_KINDS for ending in ("", "s")]
    taken = {
        word: f"the definition '{name}'"
        for name, other in everyone.items()
        if name != document.name
        for word in Kind.defined_by(other).words
    } | dict.fromkeys(built_in, "a built-in kind")
    names = [(("kind",), new.kind), (("plural",), new.plural)]
    short_names = [(("short_names", index), name) for index, name in enumerate(new.short_names)]
    for path, name in (*names, *short_names):
        if name and (owner := taken.get(as_word(name))):
            message = f"'{name}' is taken by {owner}"
            document.report.error("crd_conflict", ("spec", *path), message, "Choose another.")
    if API_VERSION in new.served:
        message = f"would give {API_VERSION}, which is for built-in kinds"
        document.report.error("crd_conflict", ("spec", "group"), message, "Choose another.")


def _check_identity(
    catalog: Catalog,
    document: Document,
    old: CustomResourceDefinition,
    new: CustomResourceDefinition,
) -> None:
    """Instances are filed by kind and project, so those cannot change under them."""
    moves = {"kind": old.kind != new.kind, "scope": "namespaced" in {old.scope} ^ {new.scope}}
    for field in [field for field, is_moved in moves.items() if is_moved]:
        count = len(catalog.instances(old.kind))
        if count and not document.report.is_faulty(("spec", field)):
            message = f"cannot change while {count} {old.kind} resource(s) exist"
            remedy = "Export and delete them first."
            document.report.error("resource_in_use", ("spec", field), message, remedy)


def _check_single(instances: list[_Instance]) -> None:
    for extra in instances[1:]:
        message = f"is a second one of a singleton kind, beside '{instances[0].name}'"
        extra.report.error("invalid_value", (), message, "Keep only one.")


async def _check_instance(
    scheduler: Scheduler, definition: CustomResourceDefinition, instance: _Instance
) -> bool:
    """Report what is wrong with it. False if checking more of this kind would take too long."""
    _, content, report = instance
    version = definition.served.get(content.api_version)
    if report.is_faulty("apiVersion") or report.is_faulty("spec"):
        return True
    if version is None:
        message = f"{content.api_version!r:.100} is not served for {definition.kind}"
        remedy = f"Use {' or '.join(definition.served)}."
        report.error("invalid_api_version", "apiVersion", message, remedy)
        return True
    if not version.schema and not version.cel_rules:
        return True
    rules = [(each.rule, each.message) for each in version.cel_rules]
    problems = await scheduler.checker.check_spec(version.schema or {}, content.spec, rules)
    for each in problems:
        remedy = "Simplify the schema." if each.gave_up else "Correct it, or its definition."
        report.error("schema_violation", ("spec", *each.path), each.message, remedy)
    return not any(each.gave_up for each in problems)
