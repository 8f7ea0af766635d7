"""How an operation is declared.

The class is the request. Routing, validation, the access check, safe retry, the audit record
and the reference page all follow from it:

    class PauseTask(Operation[TaskChange], name="task.pause", access=OPERATOR, target="task"):
        task: str

Nothing here imports pydantic: services validate, so that clients start quickly.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypedDict, TypeVar, dataclass_transform

from orchestrator_bus.access import Access, Caller, covers
from orchestrator_bus.errors import Code, OrchestratorError

Reply = TypeVar("Reply")

DECLARED: dict[str, type["Operation[Any]"]] = {}


class Page(TypedDict):
    """What every reply that is read by cursor has; see `Client.stream`."""

    cursor: int
    done: bool


class Declaration(NamedTuple):
    name: str  # Also the audit action, unless the handler names a more exact one.
    service: str
    access: Access
    # The audit record's target type, which makes this a mutation. A request field of the same
    # name holds the target's id.
    target: str | None
    for_runs: bool  # Whether a step may call it with its run's token.
    reason_code: str  # What our own clients give as the reason for a mutation.
    for_sandboxes: bool = True  # Of those for runs. Not if it could start a process on the host.

    def check_access(self, caller: Caller) -> None:
        if caller.only_task and not self.for_sandboxes:
            raise OrchestratorError(
                Code.AUTHORIZATION_DENIED,
                f"a step in a sandbox may not call {self.name}",
                "Use the post action `spawn_task`, or a step on the host.",
            )
        if caller.project is not None and not self.for_runs:
            raise OrchestratorError(
                Code.AUTHORIZATION_DENIED,
                f"a step may not call {self.name}",
                "Run this command outside the workflow.",
            )
        require(caller, self.access, self.name)


def require(caller: Caller, needed: Access, action: str) -> None:
    """Refuse a caller that holds less than `needed`."""
    if covers(caller.access, needed):
        return
    if needed in (Access.WORKER, Access.SERVICE):
        raise OrchestratorError(
            Code.AUTHORIZATION_DENIED,
            f"only a {needed} may call {action}",
            "No role allows it. See what you can do with: orchestrator guide",
        )
    raise OrchestratorError(
        Code.AUTHORIZATION_DENIED,
        f"{action} needs the role {needed}, and {caller.actor} holds {caller.access}",
        f"Raise the local role with: orchestratord control-plane set-local-role {needed}",
    )


@dataclass_transform(kw_only_default=True)
class Operation(Generic[Reply]):
    """A request whose reply is a `Reply`. One whose reply is None may be sent one way."""

    declaration: ClassVar[Declaration]
    # A field that the service does not know might be the one that made the request safe.
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    def __init_subclass__(
        cls,
        *,
        name: str,
        access: Access,
        service: str = "scheduler",
        target: str | None = None,
        for_runs: bool = False,
        for_sandboxes: bool = True,
        reason_code: str | None = None,
    ) -> None:
        dataclass(cls, kw_only=True, eq=False, repr=False)
        reason_code = reason_code or "operator_" + name.rpartition(".")[2]
        cls.declaration = Declaration(
            name, service, access, target, for_runs, reason_code, for_sandboxes
        )
        DECLARED[name] = cls

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"
