"""The hash chain. Each row's hash covers its columns and the hash of the row before it."""

import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, func, select

from orchestrator_auditd.tables import SEARCHABLE, chain
from orchestrator_bus.operations.audit import AuditRecord, Verdict
from orchestrator_core.runtime.records import canonical_hash
from orchestrator_core.storage.writer import Batch

_GENESIS = "0" * 64
_INSERT = chain.insert()


def copied_up_to(connection: Connection, source: str) -> int:
    return connection.scalar(select(func.max(chain.c.source_id)).filter_by(source=source)) or 0


def append(batch: Batch, source: str, records: list[tuple[int, AuditRecord]]) -> None:
    """Add the records that are new. Two readers of an outbox may bring the same ones."""
    cursor = copied_up_to(batch.connection, source)
    newest = select(chain.c.sequence, chain.c.hash).order_by(chain.c.sequence.desc()).limit(1)
    sequence, previous = batch.connection.execute(newest).first() or (0, _GENESIS)
    rows = []
    for source_id, record in records:
        if source_id > cursor:
            sequence += 1
            fields: Mapping[str, Any] = record
            row = {"sequence": sequence, "source": source, "source_id": source_id}
            row |= {name: fields[name] for name in SEARCHABLE}
            row["record"] = json.dumps(record)
            previous = canonical_hash([previous, row])
            rows.append({**row, "hash": previous})
    batch.write(_INSERT, rows)


def verify(connection: Connection) -> Verdict:
    previous, sound, bad = _GENESIS, 0, None
    in_order = select(chain).order_by(chain.c.sequence).execution_options(yield_per=1000)
    with connection.execute(in_order) as rows:
        for row in rows:
            columns = row._asdict()
            if columns.pop("hash") != canonical_hash([previous, columns], repr):
                bad = row
                break
            previous, sound = row.hash, sound + 1
    return Verdict(
        valid=bad is None,
        records=sound,
        head=previous,
        first_bad_sequence=bad.sequence if bad else None,
        first_bad_request_id=bad.request_id if bad else None,
    )
