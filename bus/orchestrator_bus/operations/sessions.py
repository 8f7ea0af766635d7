"""Interactive sessions, as clients use them. `terminals` has what lies behind."""

import os
from dataclasses import field
from typing import Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation, Page

MOST_INPUT_BYTES = 4096
CHUNK_BYTES = 2**16
LAST_OFFSET = 2**62

State = Literal["opening", "detached", "active", "draining", "closed", "failed"]

_NAME = {"pattern": r"^[^\x00]{1,300}$"}


class SessionInfo(TypedDict):
    session_id: str
    task_id: str
    task_item_id: str
    step_id: str
    phase: str
    agent_id: str | None
    state: State
    pid: int | None
    writer_client_id: str | None
    writer_actor: str | None
    writer_lease_expires_at: str | None
    writer_fencing_token: int
    state_version: int
    created_at: str
    updated_at: str
    ended_at: str | None
    exit_code: int | None
    project_id: str
    run_id: str


class SessionPage(Page):
    sessions: list[SessionInfo]


class TranscriptPage(Page):
    """`cursor` is the offset after `data`. The last page has no data."""

    data: bytes
    redacted: bool  # Whether something in `data` is masked.
    size: int  # Of the whole transcript so far.


class Attachment(TypedDict):
    session_id: str
    client_id: str
    mode: Literal["reader", "writer"]
    writer_granted: bool
    fencing_token: int | None
    lease_expires_at: str | None
    request_id: str


class Renewal(TypedDict):
    lease_expires_at: str | None
    request_id: str


class Accepted(TypedDict):
    accepted_bytes: int
    lease_expires_at: str | None  # None if the input outlived the lease, or ended the session.
    request_id: str


class Detached(TypedDict):
    detached: bool
    request_id: str


class ClosedSession(SessionInfo):
    request_id: str


class ListSessions(
    Operation[SessionPage], name="session.list", service="sessiond", access=Access.READ_ONLY
):
    """List sessions, newest first."""

    project: str | None = field(default=None, metadata=_NAME)
    task: str | None = field(default=None, metadata=_NAME)  # An id, or the start of one.
    agent: str | None = field(default=None, metadata=_NAME)
    state: State | None = None
    pid: int | None = field(default=None, metadata={"ge": 1, "lt": 2**31})
    limit: int = field(default=100, metadata={"ge": 1, "le": 500})
    cursor: int = field(default=0, metadata={"ge": 0, "le": LAST_OFFSET})


class GetSession(
    Operation[SessionInfo], name="session.get", service="sessiond", access=Access.READ_ONLY
):
    """Read a session's state, process and lease."""

    session: str


class ReadTranscript(
    Operation[TranscriptPage], name="session.read", service="sessiond", access=Access.READ_ONLY
):
    """Read a transcript from the offset `cursor`: to its end or, with `follow`, the session's."""

    session: str
    cursor: int = field(default=0, metadata={"ge": 0, "le": LAST_OFFSET})
    follow: bool = False
    # The same in each request of one stream, so that open streams can be counted.
    stream: str = field(default_factory=lambda: os.urandom(8).hex(), metadata=_NAME)


class AttachReader(
    Operation[Attachment],
    name="session.reader_attach",
    service="sessiond",
    access=Access.READ_ONLY,
    target="session",
    reason_code="operator_session_attach",
):
    """Note that someone watches a live session. Only a refusal is audited."""

    session: str
    client_id: str


class DetachReader(
    Operation[Detached],
    name="session.reader_detach",
    service="sessiond",
    access=Access.READ_ONLY,
    target="session",
    reason_code="operator_session_detach",
):
    """Take that note back. Only a refusal is audited."""

    session: str
    client_id: str


class AttachWriter(
    Operation[Attachment],
    name="session.writer_attach",
    service="sessiond",
    access=Access.OPERATOR,
    target="session",
    reason_code="operator_session_attach",
):
    """Take the writer lease, with a new fencing token."""

    session: str
    client_id: str


class DetachWriter(
    Operation[Detached],
    name="session.writer_detach",
    service="sessiond",
    access=Access.OPERATOR,
    target="session",
    reason_code="operator_session_detach",
):
    """Release the writer lease."""

    session: str
    client_id: str
    fencing_token: int


class RenewLease(
    Operation[Renewal],
    name="session.heartbeat",
    service="sessiond",
    access=Access.OPERATOR,
    target="session",
    reason_code="lease_heartbeat",
):
    """Keep the writer lease for another 30 s. Only a refusal is audited."""

    session: str
    client_id: str
    fencing_token: int


class SendInput(
    Operation[Accepted],
    name="session.send_input",
    service="sessiond",
    access=Access.OPERATOR,
    target="session",
    reason_code="operator_session_input",
):
    """Type into a session, at most once for each key. A final newline is the Enter key.

    With `is_keystrokes` the bytes go as they are. They are then audited, and renew the lease,
    only if they are the first under their token or hold an Enter.
    """

    session: str
    client_id: str
    fencing_token: int
    data: bytes
    is_keystrokes: bool = False


class CloseSession(
    Operation[ClosedSession],
    name="session.close",
    service="sessiond",
    access=Access.OPERATOR,
    target="session",
    reason_code="operator_session_close",
):
    """End a session's processes, and wait until they are gone. It needs a reason, and no lease."""

    session: str
    expected_version: int | None = None
