"""Finding what a request is about before it is checked, so a refusal is filed in its project."""

from collections.abc import Callable

from sqlalchemy import Connection

from orchestrator_core.runtime.call import Call

Locator = Callable[[Connection, Call, str], None]

LOCATORS: dict[str, Locator] = {}


def locates(field: str) -> Callable[[Locator], Locator]:
    """Have a function fill in `call.subject` from a request's field. It may raise a refusal."""
    return lambda locator: LOCATORS.setdefault(field, locator)
