"""Audit records and safe retry.

A mutation's record is written in the transaction of its effect, so neither exists without the
other. The same row holds the reply, which is what a repeat of the request is given. auditd
copies the rows by cursor, so a mutation never waits for it.
"""

import hashlib
import hmac
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

import structlog
from sqlalchemy import (
    BindParameter,
    Column,
    Connection,
    LargeBinary,
    MetaData,
    Table,
    Text,
    bindparam,
    select,
)

from orchestrator_bus import envelope
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.audit import AuditRecord, AuditStatus, OutboxPage
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.notices import Notices, arrives
from orchestrator_core.runtime.reservations import Reservations
from orchestrator_core.runtime.service import internal_error
from orchestrator_core.storage.database import Database, Serial
from orchestrator_core.storage.writer import Batch, Writer
from orchestrator_core.times import format_time

T = TypeVar("T")

log = structlog.get_logger()
_PAGE = 500
_DENIALS = (Code.AUTHORIZATION_DENIED, Code.POLICY_DENIED)

# Records use the general codes only.
_GENERAL_CODES = {
    Code.INVALID_MANIFEST: Code.INVALID_ARGUMENT,
    Code.TARGET_FILE_INVALID: Code.INVALID_ARGUMENT,
    Code.PATH_OUTSIDE_WORKSPACE: Code.INVALID_ARGUMENT,
    Code.SCHEMA_VIOLATION: Code.INVALID_ARGUMENT,
    Code.PLUGIN_POLICY_DENIED: Code.POLICY_DENIED,
    Code.HOOK_FAILED: Code.SIDE_EFFECT_UNAVAILABLE,
    Code.SECRET_UNREADABLE: Code.SIDE_EFFECT_UNAVAILABLE,
    Code.STORE_PROVIDER_FAILED: Code.SIDE_EFFECT_UNAVAILABLE,
    Code.INVALID_TASK_STATE: Code.STALE_STATE,
    Code.RESOURCE_IN_USE: Code.STALE_STATE,
    Code.MAINTENANCE_MODE: Code.POLICY_DENIED,
    Code.TEMPLATE_NOT_FOUND: Code.NOT_FOUND,
    Code.WORK_DIR_NOT_FOUND: Code.NOT_FOUND,
}


def outbox_table(service: str, metadata: MetaData) -> Table:
    Reservations.table(f"{service}_outbox_reservations", metadata)
    return Table(
        f"{service}_outbox",
        metadata,
        Column("id", Serial, primary_key=True),
        # Set on success only, since a failure may be retried. A repeat may spell its target
        # differently, or name one that is gone and so cannot be resolved; either finds the row.
        Column("as_spelled", Text, unique=True),
        Column("as_resolved", Text, unique=True),
        Column("record", LargeBinary, nullable=False),
        Column("reply", LargeBinary),
    )


class Outbox:
    """`locate` may fill in a call's subject, so that even a denial is filed in its project.

    Arguments are hashed with `hash_key`, or a record would let its reader try guesses at a secret.
    """

    def __init__(
        self,
        table: Table,
        database: Database,
        writer: Writer,
        locate: Callable[[Call], Awaitable[None]],
        hash_key: bytes,
    ) -> None:
        self._table = table
        self._insert = table.insert()
        either: BindParameter[str] = bindparam("identity", expanding=True)
        self._find = select(table).where(
            table.c.as_spelled.in_(either) | table.c.as_resolved.in_(either)
        )
        self._database = database
        self._writer = writer
        self._locate = locate
        self._notices = Notices()
        self._in_flight: set[str] = set()
        self._hash_key = hash_key
        self._reservations = Reservations(table.metadata.tables[f"{table.name}_reservations"])
        self._reserved: set[str] = set()  # The attempts that are under way.
        writer.post(self._fail_abandoned)

    async def perform(self, call: Call, handle: Callable[[], Awaitable[Any]]) -> Any:
        call.request_hash = _request_hash(call, self._hash_key)
        async with AsyncExitStack() as stack:
            try:
                as_spelled = _identity(call)
                await self._locate(call)
                call.identity = (as_spelled, _identity(call))
                call.request.declaration.check_access(call.caller)
                await stack.enter_async_context(self._alone(call.identity[1]))
                stack.callback(lambda: self._reserved.discard(call.reservation or ""))
                earlier = await self._writer.submit(lambda batch: self._earlier_reply(batch, call))
                return envelope.unpack(earlier) if earlier else await handle()
            except Exception as error:
                refusal = error if isinstance(error, OrchestratorError) else internal_error()
                is_outage = refusal.code in (Code.SIDE_EFFECT_UNAVAILABLE, Code.OUTCOME_UNKNOWN)
                if not is_outage and not call.is_recorded:
                    await self._writer.submit(lambda b: self._record(b, call, None, refusal))
                raise

    async def reserve(self, call: Call, *, once: Code | None) -> None:
        """Make sure of a record before an effect outside the database.

        Clients send a request again when they lose its answer. With `once`, such a repeat is
        refused under that code, because the effect may have happened already.
        """
        if call.reservation:
            return
        attempt = _digest([call.identity[1], call.request_id])

        def change(batch: Batch) -> bool:
            self._fail_abandoned(batch)
            if once and self._reservations.was_made(batch.connection, attempt):
                return False
            self._reservations.make(batch.connection, attempt, _describe(call, None))
            call.reservation = attempt
            self._reserved.add(attempt)
            return True

        if not await self._writer.submit(change) and once:
            call.is_recorded = True
            raise OrchestratorError(
                once,
                "this request failed or was cut short after it began to run commands",
                "They were not run a second time. Check what they did, then ask again.",
            )

    async def settle_abandoned(self) -> None:
        """Record now, and not with the next reservation, the attempts that met an outage."""
        await self._writer.submit(self._fail_abandoned)

    @asynccontextmanager
    async def _alone(self, identity: str) -> AsyncIterator[None]:
        """A repeat that arrives while the first is under way waits for its result."""
        while identity in self._in_flight:
            with self._notices.listening(identity) as finished:
                await arrives(finished, within=60)
        self._in_flight.add(identity)
        try:
            yield
        finally:
            self._in_flight.remove(identity)
            self._notices.post(identity)

    def commit(self, call: Call, change: Callable[[Batch], T]) -> Awaitable[T]:
        """Make a mutation's one change, whose result is the reply, together with its record."""

        def recorded(batch: Batch) -> T:
            reply = change(batch)
            self._record(batch, call, reply, None)
            return reply

        return self._writer.submit(recorded)

    async def read(self, cursor: int, wait_secs: float) -> OutboxPage:
        query = select(self._table.c.id, self._table.c.record).where(self._table.c.id > cursor)

        def page(connection: Connection) -> OutboxPage:
            rows = connection.execute(query.order_by(self._table.c.id).limit(_PAGE))
            records = [(row.id, envelope.unpack(row.record)) for row in rows]
            return OutboxPage(records=records, done=len(records) < _PAGE)

        with self._notices.listening("record") as notice:
            found = await self._database.read(page)
            if not found["records"] and await arrives(notice, within=wait_secs):
                return await self._database.read(page)
        return found

    def _earlier_reply(self, batch: Batch, call: Call) -> bytes | None:
        row = batch.connection.execute(self._find, {"identity": call.identity}).first()
        if row is None:
            return None
        record = envelope.unpack(row.record)
        if record["request_hash"] != call.request_hash:
            raise OrchestratorError(
                Code.IDEMPOTENCY_CONFLICT,
                f"the key {_key(call)!r} was used by {record['request_id']} with other arguments",
                "Use a new idempotency key for a new request.",
            )
        return bytes(row.reply)

    def _record(
        self, batch: Batch, call: Call, reply: Any, error: OrchestratorError | None
    ) -> None:
        if call.reservation:
            self._reservations.settle(batch.connection, call.reservation, succeeded=not error)
        if error:
            self._publish(batch, _describe(call, error))
        else:
            self._publish(batch, _describe(call, None), call.identity, envelope.pack(reply))

    def _fail_abandoned(self, batch: Batch) -> None:
        for record in self._reservations.fail_all_but(batch.connection, self._reserved):
            self._publish(batch, record)

    def _publish(
        self,
        batch: Batch,
        record: AuditRecord,
        identity: tuple[str | None, str | None] = (None, None),
        reply: bytes | None = None,
    ) -> None:
        row = {"as_spelled": identity[0], "as_resolved": identity[1], "reply": reply}
        batch.write(self._insert, [row | {"record": envelope.pack(record)}])
        batch.after_commit(lambda: self._notices.post("record"))
        batch.after_commit(
            lambda: log.info(
                f"mutation_{record['status']}",
                request_id=record["request_id"],
                action=record["action"],
                actor=record["actor"],
                **{"task_id" if record["target_type"] == "task" else "target": record["target_id"]},
            )
        )


def _describe(call: Call, error: OrchestratorError | None) -> AuditRecord:
    subject, now = call.subject, format_time(time.time())
    code = _GENERAL_CODES.get(error.code, error.code) if error else None
    status: AuditStatus = "succeeded" if not code else "denied" if code in _DENIALS else "failed"
    target_id = subject.target_id and _label(subject.target_id)
    result = subject.result or (target_id and (subject.target_type, target_id))
    result_type, result_id = result if result and not error else (None, None)
    version = subject.expected_version
    return AuditRecord(
        request_id=call.request_id,
        schema_version=1,
        project_id=_label(subject.project),
        actor=call.caller.actor,
        resolved_role=call.caller.access,
        transport=call.caller.transport,
        target_type=subject.target_type,
        target_id=target_id,
        action=subject.action,
        reason_code=call.header.get("reason_code", "legacy_client"),
        operator_reason=call.header.get("reason"),
        idempotency_key=_key(call),
        expected_version=None if version is None else _label(str(version)),
        fencing_token=subject.fencing_token,
        request_hash=call.request_hash,
        status=status,
        error_code=code,
        result_type=result_type,
        result_id=result_id,
        created_at=now,
        updated_at=now,
        completed_at=now,
    )


def _label(text: str) -> str:
    """A refused request may name anything, and its record still has to fit an index."""
    return text[:300].replace("\0", "")


def _key(call: Call) -> str:
    return call.header.get("key") or f"legacy:{call.request_id}"


def _identity(call: Call) -> str:
    """What makes two requests the same one: project, target, operation and key."""
    subject = call.subject
    return _digest([subject.project, subject.target_id, subject.action, _key(call)])


def _request_hash(call: Call, key: bytes) -> str:
    """Of the arguments that the identity leaves out."""
    known = ("project", call.request.declaration.target)
    arguments = {name: value for name, value in vars(call.request).items() if name not in known}
    return hmac.digest(key, _digest(arguments).encode(), "sha256").hex()


def _digest(value: object) -> str:
    def by_digest(data: bytes) -> str:
        return f"{len(data)}:{hashlib.sha256(data).hexdigest()}"

    return canonical_hash(value, by_digest)


def canonical_hash(value: object, default: Callable[[Any], Any] | None = None) -> str:
    """SHA-256 of canonical JSON: UTF-8, sorted keys, no spaces."""
    text = json.dumps(
        value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=default
    )
    return hashlib.sha256(text.encode()).hexdigest()
