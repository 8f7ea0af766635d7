"""A program's events as people get them: masked, cut to size, and as lines of a log."""

import json
from collections.abc import Callable
from typing import Any

from orchestrator_bus.operations.drivers import DriverEvent
from orchestrator_worker import json_text

Mask = Callable[[str, int], str]  # Of a text, and the most bytes to keep.

_TEXT_BYTES = 16 * 2**10
_VALUE_BYTES = 4096
_LOGGED_TEXT_BYTES = 2**20
_LOGGED_LINES = 12
_MOST_NESTING = 100
_MAIN_ARGUMENTS = ("command", "file_path", "path", "pattern", "url", "query", "question")


def stored(event: DriverEvent, mask: Mask) -> DriverEvent:
    payload = dict(event.payload)
    for name, value in event.payload.items():
        if isinstance(value, str):
            payload[name] = mask(value, _TEXT_BYTES if name == "text" else _VALUE_BYTES)
        elif name in ("args", "scope", "result"):
            payload[name] = _as_data(mask(json_text.compact(value), _VALUE_BYTES))
    if event.type == "approval_requested":
        payload["question"] = _question(event.payload, mask)
    return DriverEvent(event.type, payload)


def logged(event: DriverEvent, mask: Mask) -> str:
    about = event.payload
    match event.type:
        case "driver_assistant_text":
            text = mask(about["text"], _LOGGED_TEXT_BYTES)
        case "driver_tool_use":
            text = _shortened(mask(f"> {about['name']}: {_gist(about['args'])}", _VALUE_BYTES))
        case "driver_tool_result":
            payload = _test_report(about["payload"]) or about["payload"]
            outcome = mask(f"{'failed: ' * about['is_error']}{payload}", _VALUE_BYTES)
            text = _shortened(f"  {outcome}")
        case "driver_retry":
            text = mask(f"! retry {about['attempt']}: {about['message']}", _VALUE_BYTES)
        case _:
            return ""
    return f"{text.rstrip()}\n" if text.strip() else ""


def _gist(args: Any) -> str:
    named = (args.get(name) for name in _MAIN_ARGUMENTS) if isinstance(args, dict) else ()
    return next((each for each in named if isinstance(each, str)), None) or json_text.compact(args)


def _test_report(payload: str) -> str | None:
    """What `run_tests` answered, with the end of the output, which is where runners sum up."""
    match json_text.parse(payload) if '"stdout_tail"' in payload else None:
        case {"exit_code": int(code), "stdout_tail": str(stdout), "stderr_tail": str(stderr)}:
            lines = [*stdout.strip().splitlines(), *stderr.strip().splitlines()]
            return "\n".join([f"exit code {code}", *lines[1 - _LOGGED_LINES :]])
    return None


def _shortened(text: str) -> str:
    lines = text.rstrip().split("\n")
    return "\n  ".join(lines[:_LOGGED_LINES] + ["…"] * (len(lines) > _LOGGED_LINES))


def _as_data(text: str) -> Any:
    """It stays text if the mask or the cut has broken it, or if the bus could not carry it."""
    if text.count("[") + text.count("{") > _MOST_NESTING:
        return text
    try:
        data = json.loads(
            text, parse_int=lambda n: int(n) if len(n) < 19 else n, parse_constant=str
        )
    except ValueError:
        return text
    return data


def _question(about: dict[str, Any], mask: Mask) -> str:
    """Every argument, since the decision covers them all."""
    scope = about["scope"] if isinstance(about["scope"], dict) else {"input": about["scope"]}
    lines = [
        f"{name}: {value if isinstance(value, str) else json_text.compact(value)}"
        for name, value in scope.items()
    ]
    return mask("\n".join([f"Allow {about['permission_kind']}?", *lines]), 4 * _TEXT_BYTES)
