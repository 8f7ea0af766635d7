"""What sessiond says to the workers, which hold the terminals, and to the scheduler."""

import hashlib
from dataclasses import dataclass
from typing import Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation
from orchestrator_bus.operations.audit import OutboxPage
from orchestrator_bus.operations.upkeep import ServiceDatabase

# What a worker is to do with a session's processes.
Order = Literal["keep", "close", "reclaim"]
Typed = Literal[
    "written",  # Now, or by an earlier request with this id.
    "torn",  # Only a part was taken.
    "blocked",  # Nothing was taken.
    "fenced",
    "conflict",  # This id was used for other bytes.
    "gone",
]
Fate = Literal["running", "silent", "ended", "expired", "deleted"]


def session_id(run: str) -> str:
    return f"ses-{hashlib.sha256(run.encode()).hexdigest()[:20]}"


@dataclass
class SessionEnd:
    exit_code: int
    failure: Literal["not_started", "worker_lost"] | None


class RunFacts(TypedDict):
    project: str
    item: str
    step: str
    agent: str | None
    worker: str
    fate: Fate
    secrets: list[str]  # All of the project's, as they are now.
    may_reclaim: bool


class SessionPolicy(TypedDict):
    session_read_enabled: bool
    session_control_enabled: bool
    action_audit_mode: str


class ReportSession(
    Operation[Order], name="sessiond.report", service="sessiond", access=Access.WORKER
):
    """Say how a session's process stands: whenever that changes, and when asked."""

    task: str
    run: str
    pid: int | None
    is_stopping: bool
    end: SessionEnd | None  # Given only once the whole transcript is stored.


class AppendTranscript(
    Operation[int], name="sessiond.append", service="sessiond", access=Access.WORKER
):
    """Store a terminal's output. As with `worker.append_log`, the reply counts what is held."""

    task: str
    run: str
    offset: int
    data: bytes
    is_awaited: bool  # See `LiveRedactor.show`.
    is_last: bool


class AskForReport(
    Operation[None], name="worker.report_session", service="worker", access=Access.SERVICE
):
    """Have a worker report on a session, so that it gets an order."""

    run: str


class TypeInput(Operation[Typed], name="worker.type", service="worker", access=Access.SERVICE):
    """Write to a terminal. Its worker remembers each id for as long as the terminal exists."""

    run: str
    id: str
    fencing_token: int
    data: bytes


class DescribeRun(Operation[RunFacts | None], name="scheduler.describe_run", access=Access.SERVICE):
    """Read what sessiond needs to know of a run. None means that it is deleted."""

    task: str
    run: str


class GetFates(Operation[dict[str, Fate]], name="scheduler.run_fates", access=Access.SERVICE):
    """Say what has become of runs."""

    runs: list[tuple[str, str]]  # Each with its task first.


class MaskText(Operation[str], name="scheduler.mask", access=Access.SERVICE):
    """Hide a project's secrets in a text that another service is to keep."""

    project: str
    text: str


class GetSessionPolicy(
    Operation[SessionPolicy], name="scheduler.session_policy", access=Access.SERVICE
):
    """Read the flags that govern a request about a project's sessions."""

    project: str


class ReviewSessions(
    Operation[None], name="sessiond.review", service="sessiond", access=Access.SERVICE
):
    """Bring the sessions of some tasks in line with what has become of their runs."""

    tasks: list[str]


class ReadSessionOutbox(
    Operation[OutboxPage], name="sessiond.outbox", service="sessiond", access=Access.SERVICE
):
    """Read the audit records that sessiond committed after `cursor`."""

    cursor: int
    wait_secs: float = 0


class DescribeSessionDatabase(
    Operation[ServiceDatabase], name="sessiond.describe", service="sessiond", access=Access.SERVICE
):
    """Read sessiond's part of `db.status`."""


class VacuumSessionDatabase(
    Operation[None], name="sessiond.vacuum", service="sessiond", access=Access.SERVICE
):
    """Do sessiond's part of `db.vacuum`."""


class DumpSessionDatabase(
    Operation[str], name="sessiond.dump", service="sessiond", access=Access.SERVICE
):
    """Copy sessiond's database to a file under `run/`, whose name is the reply."""
