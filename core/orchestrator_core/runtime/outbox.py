"""Audit records and safe retry.

A mutation's record is written in the transaction of its effect, so neither exists without the
other. The same row holds the reply, which is what a repeat of the request is given. auditd
copies the rows by cursor, so a mutation never waits for it.
"""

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
from orchestrator_bus.access import ROLES
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.audit import AuditRecord, OutboxPage
from orchestrator_core.runtime import records
from orchestrator_core.runtime.call import LEGACY, Call
from orchestrator_core.runtime.notices import Notices, arrives
from orchestrator_core.runtime.reservations import Reservations
from orchestrator_core.runtime.service import internal_error
from orchestrator_core.storage.database import Database, Outage, Serial
from orchestrator_core.storage.writer import Batch, Writer

T = TypeVar("T")

log = structlog.get_logger()
_PAGE = 500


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
    `is_enforced` says whether a project refuses mutations that come without an envelope.
    """

    def __init__(
        self,
        table: Table,
        database: Database,
        writer: Writer,
        locate: Callable[[Call], Awaitable[None]],
        hash_key: bytes,
        *,
        is_enforced: Callable[[str], Awaitable[bool]] | None = None,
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
        self._is_enforced = is_enforced
        self._notices = Notices()
        self._in_flight: set[str] = set()
        self._hash_key = hash_key
        self._reservations = Reservations(table.metadata.tables[f"{table.name}_reservations"])
        self._reserved: set[str] = set()  # The attempts that are under way.
        writer.post(self._fail_abandoned)

    async def perform(self, call: Call, handle: Callable[[], Awaitable[Any]]) -> Any:
        call.request_hash = records.request_hash(call, self._hash_key)
        async with AsyncExitStack() as stack:
            try:
                as_spelled = records.identity(call)
                await self._locate(call)
                call.identity = (as_spelled, records.identity(call))
                await self._admit(call)
                await stack.enter_async_context(self._alone(call.identity[1]))
                stack.callback(lambda: self._reserved.discard(call.reservation or ""))
                earlier = await self._writer.submit(lambda batch: self._earlier_reply(batch, call))
                return envelope.unpack(earlier) if earlier else await handle()
            except Exception as error:
                refusal = error if isinstance(error, OrchestratorError) else internal_error()
                is_unsettled = isinstance(error, Outage) or refusal.code == Code.OUTCOME_UNKNOWN
                if not is_unsettled and not call.is_recorded:
                    await self._writer.submit(lambda b: self._record(b, call, None, refusal))
                    call.is_recorded = True
                raise

    async def note(self, call: Call, error: OrchestratorError | None) -> None:
        call.request_hash = records.request_hash(call, self._hash_key)
        await self._locate(call)
        await self._writer.submit(lambda batch: self._publish(batch, records.describe(call, error)))
        call.is_recorded = True

    async def require_envelope(self, call: Call, project: str) -> None:
        """A handler asks for this in each project that it writes to beside its subject's."""
        if call.has_envelope or call.caller.access not in ROLES:
            return
        if self._is_enforced and await self._is_enforced(project):
            raise OrchestratorError(
                Code.INVALID_ARGUMENT,
                f"action_audit_mode is enforced in project {project}, so {call.subject.action}"
                f" needs an idempotency key and a reason code other than {LEGACY}",
                "Send both, as `orchestrator` and the Python client do.",
            )

    async def _admit(self, call: Call) -> None:
        call.request.declaration.check_access(call.caller)
        call.require_to_write(getattr(call.request, "project", None) or "")
        envelope.check_reasons(call.header)
        await self.require_envelope(call, call.subject.project)

    async def reserve(self, call: Call, *, once: Code | None) -> None:
        """Make sure of a record before an effect outside the database.

        Clients send a request again when they lose its answer. With `once`, such a repeat is
        refused under that code, because the effect may have happened already.
        """
        if call.reservation:
            return
        attempt = records.digest([call.identity[1], call.request_id])

        def change(batch: Batch) -> bool:
            self._fail_abandoned(batch)
            if once and self._reservations.was_made(batch.connection, attempt):
                return False
            self._reservations.make(batch.connection, attempt, records.describe(call, None))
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
            placed = [(row.id, envelope.unpack(row.record)) for row in rows]
            return OutboxPage(records=placed, done=len(placed) < _PAGE)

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
                f"the key {call.key!r} was used by {record['request_id']} with other arguments",
                "Use a new idempotency key for a new request.",
            )
        return bytes(row.reply)

    def _record(
        self, batch: Batch, call: Call, reply: Any, error: OrchestratorError | None
    ) -> None:
        if call.reservation:
            self._reservations.settle(batch.connection, call.reservation, succeeded=not error)
        if error:
            self._publish(batch, records.describe(call, error))
        else:
            self._publish(batch, records.describe(call, None), call.identity, envelope.pack(reply))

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
        noun = "read" if record["reason_code"] == "read" else "mutation"
        batch.after_commit(
            lambda: log.info(
                f"{noun}_{record['status']}",
                request_id=record["request_id"],
                action=record["action"],
                actor=record["actor"],
                **{"task_id" if record["target_type"] == "task" else "target": record["target_id"]},
            )
        )
