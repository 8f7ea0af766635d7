"""What agents may spend: a workflow's `safety.budget`, and a policy's `daily_budget`."""

from typing import Annotated, ClassVar

from pydantic import Field

from orchestrator_bus.operations.tasks import MOST_TOKENS, MOST_USD
from orchestrator_core.manifests.model import Model
from orchestrator_core.manifests.report import Report


class Budget(Model):
    closed: ClassVar[bool] = True

    max_cost_usd: Annotated[float, Field(gt=0, le=MOST_USD)] | None = None
    max_tokens: Annotated[int, Field(ge=1, le=MOST_TOKENS)] | None = None

    @property
    def is_dollar_only(self) -> bool:
        return self.max_tokens is None and self.max_cost_usd is not None

    def check(self, report: Report) -> None:
        if self.max_tokens is None and not report.is_faulty("max_tokens"):
            self.require(report, "max_cost_usd", "unless there is a `max_tokens`")
