"""Fields that hold any JSON: a user's schema, or the spec of a custom resource."""

import json
import warnings
from typing import Annotated, Any

from pydantic import AfterValidator

from orchestrator_core.manifests.model import Model, refuse


def _as_json(data: dict[str, Any]) -> Any:
    try:
        return json.loads(json.dumps(data, allow_nan=False))
    except ValueError:
        raise refuse("holds a number that is too large for JSON", "Put it in quotes.") from None


JsonObject = Annotated[dict[str, Any], AfterValidator(_as_json)]

# pydantic warns that the field hides a method, which it has deprecated itself.
with warnings.catch_warnings(action="ignore"):

    class WithSchema(Model):
        schema: JsonObject | None = None  # type: ignore[assignment]
