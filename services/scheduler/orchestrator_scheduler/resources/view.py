"""A project's resources, with or without a change that is not made yet."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.documents import Document
from orchestrator_core.manifests.kinds import StepTemplate
from orchestrator_core.manifests.model import Model
from orchestrator_scheduler.resources.catalog import Catalog, Resource, Spec


class ProjectView:
    """A project as it would be with `documents` applied and `pruned` gone."""

    def __init__(
        self,
        catalog: Catalog,
        project: str,
        documents: Sequence[Document] = (),
        pruned: Sequence[Resource] = (),
    ) -> None:
        self.catalog = catalog
        self.project = project
        self.documents = [each for each in documents if each.project == project]
        self._pruned = {(each.kind.model, each.name) for each in pruned if each.project == project}
        self._specs: dict[type[Model], dict[str, Model]] = {}

    def specs(self, model: type[Spec]) -> dict[str, Spec]:
        if model not in self._specs:
            stored = self.catalog.specs(self.project, model).items()
            kept = {name: spec for name, spec in stored if (model, name) not in self._pruned}
            new = {each.name: each.spec for each in self.documents if each.kind.model is model}
            self._specs[model] = {**kept, **new}
        return cast(dict[str, Spec], self._specs[model])

    @property
    def templates(self) -> dict[str, StepTemplate]:
        return self.specs(StepTemplate)

    @cached_property
    def capabilities(self) -> set[str]:
        return {each for agent in self.specs(Agent).values() for each in agent.capabilities}

    @cached_property
    def agents_unclear(self) -> bool:
        return any(each.report.is_faulty(("spec", "capabilities")) for each in self.documents)
