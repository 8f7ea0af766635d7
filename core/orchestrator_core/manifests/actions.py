"""What a step can set off when it ends, and how `item_select` ranks items."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from orchestrator_core.manifests.model import Identifier, Model, Name, Positive, Text, matching
from orchestrator_core.manifests.report import Report
from orchestrator_core.templates import ENGINE_OWNED

JsonPath = Annotated[
    str,
    matching(
        r"(\$|[\w-]+)(\.[\w-]+|\['[^'\\]*'\]|\[-?\d{1,9}\]|\[\*\])*",
        "is not a JSON path",
        "Write `$` and then any of `.key`, `['key']`, `[0]` and `[*]`.",
    ),
]

# Each type with the fields that it reads. The first is required.
_FIELDS = {
    "create_ticket": (),
    "scan_tickets": (),
    "spawn_task": ("goal", "workflow", "inherit"),
    "spawn_tasks": (
        *("from_var", "json_path", "mapping", "workflow", "max_tasks", "queue", "inherit"),
    ),
    "generate_items": ("from_var", "json_path", "mapping", "replace"),
}


class Inherit(Model):
    workspace: bool = True
    project: bool = True
    target_files: bool = False


class ElementMapping(Model):
    """Paths into each element of an array: the first three make tasks, and the rest items."""

    goal: JsonPath | None = None
    name: JsonPath | None = None
    workflow: JsonPath | None = None
    item_id: JsonPath | None = None
    label: JsonPath | None = None
    vars: dict[Identifier, JsonPath] = {}

    def check(self, report: Report) -> None:
        for name in sorted(ENGINE_OWNED & self.vars.keys()):
            message = "is a name that the engine sets"
            report.error("invalid_value", ("vars", name), message, "Use another.")


class PostAction(Model):
    type: Literal["create_ticket", "scan_tickets", "spawn_task", "spawn_tasks", "generate_items"]
    goal: Text | None = None
    workflow: Name | None = None
    inherit: Inherit = Inherit()
    from_var: Text | None = None
    json_path: JsonPath = "$"
    mapping: ElementMapping | None = None
    max_tasks: Positive = 5
    queue: bool = True
    replace: bool = False

    def check(self, report: Report) -> None:
        if self.type not in _FIELDS:
            return
        fields = _FIELDS[self.type]
        if fields:
            self.require(report, fields[0], f"for {self.type}")
        for field in sorted(self.model_fields_set - {"type", *fields}):
            report.warning("no_effect", field, f"has no effect on {self.type}", "Remove it.")


class StoreResult(Model):
    namespace: Name
    key: Text


class ItemSelect(Model):
    spellings: ClassVar[Mapping[str, str]] = {"metric_var": "metric_key"}

    strategy: Literal["min", "max", "threshold", "weighted"]
    metric_key: Text | None = None
    weights: dict[str, float] = {}
    threshold: float | None = None
    direction: Literal["above", "below"] = "above"
    top_k: Positive | None = None
    tie_break: Literal["first", "last", "random"] = "first"
    store_result: StoreResult | None = None

    @property
    def metrics(self) -> list[str]:
        return [*self.weights] if self.strategy == "weighted" else [str(self.metric_key)]

    def check(self, report: Report) -> None:
        purpose = f"for the strategy {self.strategy}"
        if self.strategy and not report.is_faulty("metric_var"):
            self.require(
                report, "weights" if self.strategy == "weighted" else "metric_key", purpose
            )
        if self.strategy == "threshold":
            self.require(report, "threshold", purpose)
