"""Every stored resource, kept in memory because each step reads agents and policies."""

import json
import time
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, select

from orchestrator_bus.envelope import pack, unpack
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.resources import Document
from orchestrator_core import flags
from orchestrator_core.manifests.custom import CustomResource, CustomResourceDefinition
from orchestrator_core.manifests.kinds import API_VERSION, KINDS, Kind, Project, all_kinds
from orchestrator_core.manifests.model import Model
from orchestrator_core.manifests.policy import BINDING, SYSTEM_FLAGS, RuntimePolicy, combine
from orchestrator_core.manifests.stores import SecretStore
from orchestrator_core.projects import SYSTEM_PROJECT
from orchestrator_core.redaction import redact
from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Batch
from orchestrator_core.times import format_time
from orchestrator_scheduler import counters, tables
from orchestrator_scheduler.resources.file_sharing import FileSharing
from orchestrator_scheduler.secrets.vault import Vault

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
        spec = self.spec.concealed() if isinstance(self.spec, SecretStore) else self.spec
        return {
            "apiVersion": spec.api_version if isinstance(spec, CustomResource) else API_VERSION,
            "kind": self.kind.name,
            "metadata": {"name": self.name, **owner, **self.metadata},
            "spec": spec.spec if isinstance(spec, CustomResource) else spec.stored(),
        }

    def history(self) -> Document:
        return {
            "generation": self.generation,
            "created_at": format_time(self.created_at),
            "updated_at": format_time(self.updated_at),
        }


def _rank(resource: Resource) -> tuple[float, str]:
    """Of two policies the later wins, so they keep that order, in an export too."""
    return resource.updated_at if resource.kind.model is RuntimePolicy else 0, resource.name


class Catalog:
    def __init__(self, database: Database, vault: Vault, file_sharing: FileSharing) -> None:
        self.file_sharing = file_sharing
        self._vault = vault
        self._upsert = database.upsert(tables.resources)
        self._shelves: dict[tuple[str, str], dict[str, Resource]] = {}
        self._policies: dict[str, RuntimePolicy] = {}
        self.version = 0
        self.kinds = KINDS  # With the custom ones.

    def load(self, connection: Connection) -> None:
        self._shelves, self._policies = {}, {}
        self.version = counters.read(connection, "configuration_version")
        rows = connection.execute(select(tables.resources)).all()
        for is_built_in in (True, False):  # Definitions come before their instances.
            self._find_kinds()
            for row in rows:
                if (row.kind in KINDS) == is_built_in:
                    kind = self.kinds[row.kind]
                    spec = kind.model.model_validate(unpack(row.spec))
                    stored = {"kind": kind, "metadata": unpack(row.metadata), "spec": spec}
                    self._shelve(Resource(**row._asdict() | stored))

    def shelf(self, project: str, model: type[Model]) -> dict[str, Resource]:
        """A project's resources of one built-in kind, by name."""
        return self.of_kind(project, KINDS[model.__name__])

    def of_kind(self, project: str, kind: Kind) -> dict[str, Resource]:
        return self._shelves.get(("" if kind.is_global else project, kind.name), {})

    def instances(self, kind: str) -> list[Resource]:
        """Of all projects."""
        shelves = (shelf for (_, name), shelf in self._shelves.items() if name == kind)
        return [resource for shelf in shelves for resource in shelf.values()]

    def specs(self, project: str, model: type[Spec]) -> dict[str, Spec]:
        return {name: cast(Spec, each.spec) for name, each in self.shelf(project, model).items()}

    def owned_by(self, project: str) -> list[Resource]:
        """In the order of an export. The empty project owns the global resources."""
        kinds = (kind for kind in self.kinds.values() if kind.is_global == (not project))
        shelves = (self.of_kind(project, kind) for kind in kinds)
        return [each for shelf in shelves for each in sorted(shelf.values(), key=_rank)]

    def get(self, project: str, kind: Kind, name: str) -> Resource:
        if found := self.of_kind(project, kind).get(name):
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

    def new_projects(self, names: set[str]) -> list[Resource]:
        """The Projects to store so that all of these exist."""
        missing = sorted(names - {""} - self.shelf("", Project).keys())
        return [Resource(KINDS["Project"], "", name, {}, Project()) for name in missing]

    def secrets(self, project: str, store: str) -> dict[str, str]:
        """A SecretStore's values. Its spec has only their names."""
        self.get(project, KINDS["SecretStore"], store)
        return self._vault.read(project, store).copy()

    def secret_values(self, project: str) -> tuple[str, ...]:
        """Every value of the project's SecretStores that can be read. It never raises."""
        return self._vault.values(project)

    def mask(self, project: str, text: str) -> str:
        patterns = self.policy(project).runner.redaction_patterns
        return redact(text, patterns, self.secret_values(project))

    def holds(self, new: Resource) -> bool:
        """Whether storing it would change nothing."""
        old = self.of_kind(new.project, new.kind).get(new.name)
        # As JSON, because to Python `1` and `true` are equal.
        if not old or len({json.dumps(e.manifest(), sort_keys=True) for e in (old, new)}) > 1:
            return False
        try:
            spec = new.spec
            return not isinstance(spec, SecretStore) or spec.data == self.secrets(
                new.project, new.name
            )
        except OrchestratorError:
            return False  # Applying it again is how a store that lost its key is restored.

    def named_policies(self, project: str) -> dict[str, RuntimePolicy]:
        """A project's own, in the order they were applied."""
        stored = sorted(self.shelf(project, RuntimePolicy).values(), key=_rank)
        return {each.name: cast(RuntimePolicy, each.spec) for each in stored}

    def policies(self, project: str) -> list[RuntimePolicy]:
        return list(self.named_policies(project).values())

    def policy(self, project: str) -> RuntimePolicy:
        if project not in self._policies:
            own = [] if project == SYSTEM_PROJECT else self.policies(project)
            self._policies[project] = combine(self.policies(SYSTEM_PROJECT), own)
        return self._policies[project]

    def require_flag(self, project: str, flag: str, refused: str) -> None:
        if not getattr(self.policy(project), flag):
            is_bound = (flag, self.policy(SYSTEM_PROJECT).stored().get(flag)) in BINDING
            owner = SYSTEM_PROJECT if is_bound or flag in SYSTEM_FLAGS else project
            raise flags.denial(refused, flag, owner)

    def change(self, batch: Batch, put: list[Resource], remove: list[Resource]) -> None:
        """A SecretStore in `put` has its values. They go to the vault, and nowhere else."""
        if not put and not remove:
            return
        sealed = [
            self._vault.seal(each.project, each.name, each.spec.data)
            for each in put
            if isinstance(each.spec, SecretStore)
        ]
        emptied = [(each.project, each.name) for each in remove if each.kind.model is SecretStore]
        self._vault.change(batch, sealed, emptied)
        batch.write(self._upsert, [self._row(resource) for resource in put])
        table = tables.resources
        for gone in remove:
            key = {"project": gone.project, "kind": gone.kind.name, "name": gone.name}
            batch.connection.execute(table.delete().filter_by(**key))
            del self._shelves[gone.project, gone.kind.name][gone.name]
        self._policies = {}
        self._find_kinds()
        self.version += 1
        counters.write(batch.connection, "configuration_version", self.version)

    def _row(self, new: Resource) -> dict[str, Any]:
        if isinstance(new.spec, SecretStore):
            new = replace(new, spec=new.spec.concealed())
        old, now = self.of_kind(new.project, new.kind).get(new.name), time.time()
        history: dict[str, Any] = {
            "generation": old.generation + 1 if old else 1,
            "created_at": old.created_at if old else now,
            "updated_at": now,
        }
        self._shelve(replace(new, **history))
        key = {"project": new.project, "kind": new.kind.name, "name": new.name}
        return {**key, "metadata": pack(new.metadata), "spec": pack(new.spec.stored()), **history}

    def _find_kinds(self) -> None:
        self.kinds = all_kinds(self.specs("", CustomResourceDefinition).values())

    def _shelve(self, resource: Resource) -> None:
        shelf = self._shelves.setdefault((resource.project, resource.kind.name), {})
        shelf[resource.name] = resource
