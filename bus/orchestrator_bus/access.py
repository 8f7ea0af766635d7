"""Who is calling, and what an operation asks of its callers."""

from enum import StrEnum
from typing import NamedTuple


class Access(StrEnum):
    """What a connection holds. Clients hold one of the three roles."""

    READ_ONLY = "read_only"
    OPERATOR = "operator"
    ADMIN = "admin"
    WORKER = "worker"
    SERVICE = "service"


ROLES = (Access.READ_ONLY, Access.OPERATOR, Access.ADMIN)

_COVERS: dict[str, set[Access]] = {
    Access.READ_ONLY: {Access.READ_ONLY},
    Access.OPERATOR: {Access.READ_ONLY, Access.OPERATOR},
    Access.ADMIN: set(ROLES),
    Access.WORKER: {Access.WORKER},
    Access.SERVICE: {Access.SERVICE, Access.READ_ONLY},
}


def covers(held: str, needed: Access) -> bool:
    return needed in _COVERS[held]


def parse_role(text: str) -> Access:
    """Read a role as people write it, `read-only` included."""
    role = Access(text.replace("-", "_"))
    if role not in ROLES:
        raise ValueError(f"{text!r} is not a role")
    return role


class Caller(NamedTuple):
    """The broker stamps this on each request; nothing that the sender wrote is trusted for it."""

    actor: str  # `uid:<n>`, `run:<id>`, or the name of a service or worker.
    access: str
    transport: str = "uds"
    project: str | None = None  # Set for a step's call, which may not leave its project.
    only_task: str | None = None  # Set if that step is in a sandbox, and may see no other task.
