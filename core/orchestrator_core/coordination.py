"""The coordination tools, each as the model of its arguments.

An agent is shown the docstring and the schema, and so is the reader of docs/tools.md.
"""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from orchestrator_bus.operations.workspaces import ANCHOR
from orchestrator_core.templates import IDENTIFIER

TOOLS: dict[str, type["Tool"]] = {}

_ID_BYTES = 512

Summary = Annotated[str, Field(description="What you did or found, in a few sentences")]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, coerce_numbers_to_str=True)


class Tool(Arguments):
    name: ClassVar[str]
    touches_workspace: ClassVar[bool] = False  # It runs a command there, or writes a file.
    waits: ClassVar[bool] = False  # It may take long, and can be cancelled.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        TOOLS[cls.name] = cls

    @classmethod
    def description(cls) -> str:
        return " ".join(str(cls.__doc__).split())


class RunTests(Tool):
    """Run one of the project's test commands. Gives `success`, `exit_code`, the counts `passed`
    and `failed` (null if its output does not say), `stdout_tail` and `stderr_tail`."""

    name = "run_tests"
    touches_workspace = waits = True

    target: str = Field("", description="The name of the command. By default the first")


class MarkItem(Tool):
    """Set the status of the item that this step works on. The last call counts. A status that is
    no failure holds only if this step succeeds and the workflow's own checks agree. Gives
    `accepted`."""

    name = "mark_item"

    status: Literal[
        "qa_passed", "qa_failed", "fixed", "verified", "skipped", "unresolved", "eliminated"
    ] = Field(description="`qa_failed` and `unresolved` are failures")
    summary: Summary = ""


class MarkDone(Tool):
    """Say that the work is finished and that you have checked it: `mark_item` with the status
    `verified`."""

    name = "mark_done"

    summary: Summary = ""


class CreateTicket(Tool):
    """Write a ticket for this item with the output of the latest `run_tests`, which must have
    failed. An item that has an active ticket gets no second one. Gives `created` and `path`."""

    name = "create_ticket"
    touches_workspace = True


class ScanTickets(Tool):
    """List the active tickets of this item. Gives their `count`, and their paths as `tickets`."""

    name = "scan_tickets"


def _usable_id(text: str) -> str:
    if text.startswith(("/", "-")) or ".." in text.split("/") or text == ANCHOR:
        raise ValueError("must be a name or a relative path, with no `..` or leading dash")
    if not text.strip() or not text.isprintable() or len(text.encode()) > _ID_BYTES:
        raise ValueError(f"must be one line of 1 to {_ID_BYTES} bytes")
    return text


def _named_well(variables: dict[str, str]) -> dict[str, str]:
    if odd := [name for name in variables if not IDENTIFIER.fullmatch(name) or len(name) > 100]:
        raise ValueError(f"{odd[0]!r:.60} must be at most 100 letters, digits and underscores")
    return variables


class NewItem(Arguments):
    id: Annotated[str, AfterValidator(_usable_id)] = Field(
        description=f"A name or a relative path, of at most {_ID_BYTES} bytes"
    )
    label: str = Field("", max_length=1000, description="A title for people")
    vars: Annotated[dict[str, str], AfterValidator(_named_well)] = Field(
        {}, description="Variables for the prompts and commands of its steps"
    )


def _distinct(items: list[NewItem]) -> list[NewItem]:
    if len({item.id for item in items}) < len(items):
        raise ValueError("each must have an id of its own")
    return items


class GenerateItems(Tool):
    """Split the work into items, for each of which the workflow's later steps will run. They take
    the place of the task's first items once this step has succeeded. Gives `created`."""

    name = "generate_items"

    items: Annotated[list[NewItem], AfterValidator(_distinct)] = Field(
        min_length=1, max_length=100, description="1 to 100 of `{id, label, vars}`"
    )
    replace: bool = Field(False, description="Also drop the items that were generated before")


class AskHuman(Tool):
    """Ask a person, and wait for the answer, which may take hours. Use it only if you cannot go
    on without their decision. Gives `approved` and `answer`."""

    name = "ask_human"
    waits = True

    question: str = Field(
        min_length=1, max_length=16_000, description="With all that they need to know to answer"
    )
