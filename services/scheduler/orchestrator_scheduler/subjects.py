"""Finding what a request is about before it is checked, so a refusal is filed in its project."""

from collections.abc import Awaitable, Callable
from typing import Any

from sqlalchemy import Connection

from orchestrator_bus.operation import Operation
from orchestrator_core.runtime.call import Call

Locator = Callable[[Connection, Call, str], None]
Identifier = Callable[[Any, Call, Any], Awaitable[None]]  # It is called as a handler is.

LOCATORS: dict[str, Locator] = {}
IDENTIFIERS: dict[type[Operation[Any]], Identifier] = {}


def locates(field: str) -> Callable[[Locator], Locator]:
    """Have a function fill in `call.subject` from a request's field. It may raise a refusal."""
    return lambda locator: LOCATORS.setdefault(field, locator)


def identifies(operation: type[Operation[Any]]) -> Callable[[Identifier], Identifier]:
    """The same for one operation, whose subject takes more to find than a field's value."""
    return lambda identifier: IDENTIFIERS.setdefault(operation, identifier)
