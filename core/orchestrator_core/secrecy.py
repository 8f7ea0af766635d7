"""Hiding secret values wherever they are in a message or an event."""

from collections.abc import Sequence
from dataclasses import is_dataclass
from typing import Any, TypeVar

from orchestrator_core.redaction import hide

T = TypeVar("T")


def hide_in(value: T, secrets: Sequence[str]) -> T:
    """Text is returned anew, lists and maps as copies, and a dataclass is changed in place."""
    masked: Any = value
    if isinstance(value, str):
        masked = hide(value, secrets)
    elif isinstance(value, list):
        masked = [hide_in(each, secrets) for each in value]
    elif isinstance(value, dict):
        masked = {key: hide_in(each, secrets) for key, each in value.items()}
    elif is_dataclass(value):
        vars(value).update(hide_in(vars(value), secrets))
    result: T = masked
    return result
