"""A manifest's documents, each checked as far as it can be without the stored resources."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator_bus.errors import Diagnostic
from orchestrator_core.manifests.custom import CustomResource, CustomResourceDefinition
from orchestrator_core.manifests.discretion import discreet_parse_error, drop_written_keys
from orchestrator_core.manifests.kinds import API_VERSION, KINDS, Kind, Project, all_kinds
from orchestrator_core.manifests.model import Model, Name, TextMap
from orchestrator_core.manifests.reader import Map, ParseError, read_documents
from orchestrator_core.manifests.report import Report
from orchestrator_core.manifests.stores import SecretStore
from orchestrator_core.manifests.support import UNSUPPORTED_KINDS
from orchestrator_core.projects import DEFAULT_PROJECT


class Metadata(Model):
    name: Name
    project: Name | None = None
    description: str | None = None
    labels: TextMap = {}
    annotations: TextMap = {}


class Envelope(Model):
    apiVersion: str
    kind: str
    metadata: Metadata
    spec: Any = None
    # Printed by `get`, and ignored when that output is applied again.
    generation: Any = None
    created_at: Any = None
    updated_at: Any = None


@dataclass
class Document:
    kind: Kind
    project: str  # Empty for a global kind.
    metadata: Metadata
    spec: Model
    report: Report

    @property
    def name(self) -> str:
        return self.metadata.name


Definitions = Mapping[str, CustomResourceDefinition]  # By `metadata.name`.


def parse_manifest(
    data: bytes, project: str | None, stored: Definitions | None = None
) -> tuple[list[Document], list[Diagnostic]]:
    """Return the documents that have an identity, and every problem that was found."""
    diagnostics: list[Diagnostic] = []
    sources = _read_mappings(data, diagnostics)
    # Definitions come first, so that an instance may stand anywhere in the file.
    defining = {
        index: _parse(source, project, KINDS, diagnostics)
        for index, source in enumerate(sources)
        if source.get("kind") == CustomResourceDefinition.__name__
    }
    definitions = definitions_after(stored or {}, [*filter(None, defining.values())])
    kinds = all_kinds(definitions.values())
    parsed = (
        defining[index] if index in defining else _parse(source, project, kinds, diagnostics)
        for index, source in enumerate(sources)
    )
    documents: dict[tuple[str, str, str], Document] = {}
    for document in filter(None, parsed):
        identity = (document.project, document.kind.name, document.name)
        if documents.setdefault(identity, document) is not document:
            message = f"is already declared on line {documents[identity].report.at.line}"
            document.report.error("duplicate_resource", (), message, "Remove or rename one.")
    return list(documents.values()), diagnostics


def definitions_after(stored: Definitions, documents: list[Document]) -> Definitions:
    new = {e.name: e.spec for e in documents if isinstance(e.spec, CustomResourceDefinition)}
    return {**stored, **new}


def _read_mappings(data: bytes, diagnostics: list[Diagnostic]) -> list[Map]:
    try:
        sources = read_documents(data)
    except ParseError as error:
        report = Report(diagnostics, None, Map((), error.line or 0))
        report.error("parse_error", (), discreet_parse_error(str(error), data), error.remedy)
        return []
    for source, line in sources:
        if not isinstance(source, Map):
            remedy = "A resource has `apiVersion`, `kind`, `metadata` and `spec`."
            report = Report(diagnostics, None, Map((), line))
            report.error("parse_error", (), "this document is not a mapping", remedy)
    return [source for source, _ in sources if isinstance(source, Map)]


def _parse(
    source: Map, project: str | None, kinds: dict[str, Kind], diagnostics: list[Diagnostic]
) -> Document | None:
    report, already_found = Report(diagnostics, _label(source), source), len(diagnostics)
    envelope = Envelope.model_validate(source, context=report)
    kind = kinds.get(envelope.kind)
    if kind is None:
        _report_kind(report, envelope.kind, kinds)
        drop_written_keys(diagnostics[already_found:])  # It may be a misspelt SecretStore.
        return None
    is_known = envelope.apiVersion == API_VERSION or kind.custom_name
    if not is_known and not report.is_faulty("apiVersion"):
        message = f"{envelope.apiVersion!r:.60} is not known"
        report.error("invalid_api_version", "apiVersion", message, f"Use `{API_VERSION}`.")
    spec = _parse_spec(kind, envelope, report)
    if kind.model is SecretStore:
        drop_written_keys(diagnostics[already_found:])
    metadata = envelope.metadata
    if spec is None or not metadata or not metadata.name:
        return None
    if project and metadata.project and project != metadata.project and not kind.is_global:
        message = f"is '{metadata.project}', but --project is '{project}'"
        report.error("project_mismatch", ("metadata", "project"), message, "Drop one of the two.")
    owner = "" if kind.is_global else project or metadata.project or DEFAULT_PROJECT
    return Document(kind, owner, metadata, spec, report)


def _parse_spec(kind: Kind, envelope: Envelope, report: Report) -> Model | None:
    spec = envelope.spec
    if isinstance(spec, Map) and kind.model is CustomResource:
        fields = {"api_version": envelope.apiVersion, "spec": spec}
        return CustomResource.model_validate(fields, context=report)
    if isinstance(spec, Map):
        return kind.model.model_validate(spec, context=report)
    if spec is None and kind.model is Project:
        return Project()
    code, message = (
        ("invalid_value", "must be a mapping") if spec else ("missing_field", "is empty")
    )
    report.error(code, "spec", message, f"Indent the {kind.name}'s fields under `spec:`.")
    return None


def _report_kind(report: Report, name: str, kinds: dict[str, Kind]) -> None:
    nearest = difflib.get_close_matches(name, kinds, n=1, cutoff=0.7)
    remedy = f"Apply its CustomResourceDefinition, or use one of: {', '.join(kinds)}."
    if nearest:
        remedy = f"Did you mean `{nearest[0]}`?"
    if name in UNSUPPORTED_KINDS:
        message = f"{name} is not supported by this version"
        report.error("unsupported_feature", "kind", message, "Remove this document.")
    elif not report.is_faulty("kind"):
        report.error("unknown_kind", "kind", f"{name!r:.60} is not a known kind", remedy)


def _label(source: Map) -> str | None:
    kind, metadata = source.get("kind"), source.get("metadata")
    name = metadata.get("name") if isinstance(metadata, Map) else None
    if not isinstance(kind, str):
        return None
    return f"{kind.lower():.60} {name!r:.260}" if isinstance(name, str) else f"{kind.lower():.60}"
