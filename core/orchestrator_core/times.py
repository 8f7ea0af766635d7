"""Times are seconds since the epoch inside, and RFC 3339 in UTC for users."""

from datetime import UTC, datetime
from typing import overload

from orchestrator_bus.errors import Code, OrchestratorError


@overload
def format_time(seconds: float) -> str: ...
@overload
def format_time(seconds: float | None) -> str | None: ...
def format_time(seconds: float | None) -> str | None:
    """Every result has the same length, so that times sort as text."""
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def parse_time(text: str) -> float:
    """Read a time or a date. Without an offset it is UTC."""
    try:
        parsed = datetime.fromisoformat(text)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise OrchestratorError(
            Code.INVALID_ARGUMENT, f"{text!r} is not a time", "Write it as 2027-01-31T09:00:00Z."
        ) from None
