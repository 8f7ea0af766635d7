"""Every stored resource, kept in memory because each step reads agents and policies."""

import time
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, select

from orchestrator_bus.envelope import pack, unpack
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.resources import Document
from orchestrator_core.manifests.kinds import API_VERSION, KINDS, Kind, Project
from orchestrator_core.manifests.model import Model
from orchestrator_core.manifests.policy import RuntimePolicy, combine
from orchestrator_core.projects import SYSTEM_PROJECT
from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Batch
from orchestrator_core.times import format_time
from orchestrator_scheduler import counters, tables

Spec = TypeVar("Spec", bound=Model)


@dataclass(frozen=True)
class Resource:
    kind: Kind
    project: str  # Empty for a global kind.
    name: str
    metadata: dict[str, Any]  # Description, labels and annotations.
    spec: Model
    generation: int = 1
    created_at: float = 0
    updated_at: float = 0

    def manifest(self) -> Document:
        owner = {"project": self.project} if self.project else {}
        return {
            "apiVersion": API_VERSION,
            "kind": self.kind.name,
            "metadata": {"name": self.name, **owner, **self.metadata},
            "spec": self.spec.stored(),
        }

    def history(self) -> Document:
        return {
            "generation": self.generation,
            "created_at": format_time(self.created_at),
            "updated_at": format_time(self.updated_at),
        }


class Catalog:
    def __init__(self, database: Database) -> None:
        self._upsert = database.upsert(tables.resources)
        self._shelves: dict[tuple[str, str], dict[str, Resource]] = {}
        self._policies: dict[str, RuntimePolicy] = {}
        self.version = 0

    def load(self, connection: Connection) -> None:
        self._shelves, self._policies = {}, {}
        self.version = counters.read(connection, "configuration_version")
        for row in connection.execute(select(tables.resources)):
            kind = KINDS[row.kind]
            spec = kind.model.model_validate(unpack(row.spec))
            stored = {"kind": kind, "metadata": unpack(row.metadata), "spec": spec}
            self._shelve(Resource(**row._asdict() | stored))

    def shelf(self, project: str, model: type[Model]) -> dict[str, Resource]:
        """A project's resources of one kind, by name."""
        owner = "" if KINDS[model.__name__].is_global else project
        return self._shelves.get((owner, model.__name__), {})

    def specs(self, project: str, model: type[Spec]) -> dict[str, Spec]:
        return {name: cast(Spec, each.spec) for name, each in self.shelf(project, model).items()}

    def owned_by(self, project: str) -> list[Resource]:
        """In the order of an export."""
        shelves = (self.shelf(project, kind.model) for kind in KINDS.values() if not kind.is_global)
        return [shelf[name] for shelf in shelves for name in sorted(shelf)]

    def get(self, project: str, kind: Kind, name: str) -> Resource:
        if found := self.shelf(project, kind.model).get(name):
            return found
        self.require_project(project)
        where = "" if kind.is_global else f" (project: {project})"
        scope = "" if kind.is_global else f" --project {project}"
        raise OrchestratorError(
            Code.NOT_FOUND,
            f"{kind.name.lower()} not found: {name}{where}",
            f"List them with: orchestrator get {kind.plural}{scope}",
        )

    def require_project(self, project: str) -> None:
        if project != SYSTEM_PROJECT and project not in self.shelf("", Project):
            raise OrchestratorError(
                Code.NOT_FOUND,
                f"project not found: {project}",
                "List them with: orchestrator get projects",
            )

    def policies(self, project: str) -> list[Resource]:
        """The weakest first: `_system`'s, then the project's in the order they were applied."""
        shelves = (self.shelf(owner, RuntimePolicy) for owner in (SYSTEM_PROJECT, project))
        return [
            policy
            for shelf in shelves
            for policy in sorted(shelf.values(), key=lambda each: each.updated_at)
        ]

    def policy(self, project: str) -> RuntimePolicy:
        if project not in self._policies:
            specs = (cast(RuntimePolicy, each.spec) for each in self.policies(project))
            self._policies[project] = combine(specs)
        return self._policies[project]

    def change(self, batch: Batch, put: list[Resource], remove: list[Resource]) -> None:
        if not put and not remove:
            return
        batch.write(self._upsert, [self._row(resource) for resource in put])
        table = tables.resources
        for gone in remove:
            key = {"project": gone.project, "kind": gone.kind.name, "name": gone.name}
            batch.connection.execute(table.delete().filter_by(**key))
            del self._shelves[gone.project, gone.kind.name][gone.name]
        self._policies = {}
        self.version += 1
        counters.write(batch.connection, "configuration_version", self.version)

    def _row(self, new: Resource) -> dict[str, Any]:
        old, now = self.shelf(new.project, new.kind.model).get(new.name), time.time()
        history: dict[str, Any] = {
            "generation": old.generation + 1 if old else 1,
            "created_at": old.created_at if old else now,
            "updated_at": now,
        }
        self._shelve(replace(new, **history))
        key = {"project": new.project, "kind": new.kind.name, "name": new.name}
        return {**key, "metadata": pack(new.metadata), "spec": pack(new.spec.stored()), **history}

    def _shelve(self, resource: Resource) -> None:
        shelf = self._shelves.setdefault((resource.project, resource.kind.name), {})
        shelf[resource.name] = resource
