"""Agent: a command that takes a prompt, and the capabilities that it offers."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from orchestrator_bus.operations.workers import Delivery
from orchestrator_core.manifests.driver import Driver
from orchestrator_core.manifests.model import (
    Condition,
    Fraction,
    Identifier,
    Model,
    Name,
    Positive,
    Text,
)
from orchestrator_core.manifests.reader import Map
from orchestrator_core.manifests.report import Report


class CommandRule(Model):
    when: Condition
    command: Text


class KeyReference(Model):
    name: Name
    key: Identifier


class EnvEntry(Model):
    name: Identifier | None = None
    value: str | None = None
    fromRef: Name | None = None
    refValue: KeyReference | None = None

    @field_validator("value", mode="before")
    @classmethod
    def _as_written(cls, value: Any, info: ValidationInfo) -> Any:
        return info.context.at.spellings.get("value", value) if info.context else value

    def check(self, report: Report) -> None:
        if self.model_fields_set not in ({"name", "value"}, {"fromRef"}, {"name", "refValue"}):
            remedy = "Write `{name, value}`, `{fromRef}` or `{name, refValue: {name, key}}`."
            code = "missing_field" if len(self.model_fields_set) < 2 else "invalid_value"
            report.error(code, (), "is not one of the three forms of an entry", remedy)


class Weights(Model):
    cost: float = 0.20
    success_rate: float = 0.30
    performance: float = 0.25
    load: float = 0.25


def _snake_case(value: Any) -> Any:
    return re.sub(r"\B(?=[A-Z])", "_", value).lower() if isinstance(value, str) else value


Strategy = Literal[
    "capability_aware",
    "cost_based",
    "success_rate_weighted",
    "performance_first",
    "load_balanced",
    "adaptive",
]


class Selection(Model):
    strategy: Annotated[Strategy, BeforeValidator(_snake_case)] = "capability_aware"
    weights: Weights = Weights()


class HealthPolicy(Model):
    closed: ClassVar[bool] = True

    disease_threshold: Positive = 2
    disease_duration_hours: Annotated[int, Field(ge=0, le=10**6)] = 5
    capability_success_threshold: Fraction = 0.5


class AgentMetadata(Model):
    model_config = ConfigDict(extra="allow")

    cost: Annotated[int, Field(ge=0, le=255)] = 50

    @classmethod
    def _known_fields(cls, data: Map, report: Report) -> dict[str, Any]:
        return {key: value for key, value in data.items() if value is not None}


class Agent(Model):
    spellings: ClassVar[Mapping[str, str]] = {"prompt_delivery": "promptDelivery"}

    capabilities: list[Text] = []
    command: Text | None = None
    command_rules: list[CommandRule] = []
    enabled: bool = True
    promptDelivery: Delivery = "arg"
    env: list[EnvEntry] = []
    metadata: AgentMetadata = AgentMetadata()
    selection: Selection = Selection()
    health_policy: HealthPolicy = HealthPolicy()
    max_concurrent: Positive | None = None
    on_usage_limit: Literal["wait", "switch", "fail"] = "wait"
    driver: Driver = Driver()

    def check(self, report: Report) -> None:
        if report.is_faulty("command") or report.is_faulty(("driver", "provider")):
            return
        if self.driver.is_model:
            for field in ("command", "command_rules"):
                if getattr(self, field):
                    message = f"is only for the shell driver, and this is {self.driver.provider}"
                    remedy = "Remove it. `driver.binary` names another program."
                    report.error("driver_config_invalid", field, message, remedy)
        elif self.command is None:
            remedy = "Add the shell command that runs the agent, with `{prompt}` in it."
            report.error("driver_config_invalid", "command", "is required", remedy)
        elif self.driver.shell.requirePromptPlaceholder and "{prompt}" not in self.command:
            remedy = "Add it, or turn off `driver.shell.requirePromptPlaceholder`."
            report.error("driver_config_invalid", "command", "has no {prompt}", remedy)
