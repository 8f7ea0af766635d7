"""Text that the scheduler has a worker parse, so that its own loop is never held up by it."""

from typing import TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation


class Elements(TypedDict):
    total: int
    elements: list[dict[str, str]]  # Each with those of the fields that it has.


class ReadElements(
    Operation[Elements], name="document.read_elements", service="worker", access=Access.SERVICE
):
    """Find a JSON array in some text, and pick fields out of its first `most` elements."""

    text: str
    json_path: str
    fields: dict[str, str]  # A JSON path for each.
    text_as: str | None  # The field that an element stands for if it is a string.
    most: int


class Safety(TypedDict):
    is_safe: bool
    scenarios: list[str]


class ReadFrontMatter(
    Operation[Safety], name="document.front_matter", service="worker", access=Access.SERVICE
):
    """Read whether a document may be tested in a self-referential workspace."""

    work_dir: str
    path: str
