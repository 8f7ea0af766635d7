"""Turning what the engine says into items, in the transaction of the events that caused it."""

import asyncio
import math
import time
from collections import defaultdict

from sqlalchemy import Connection, func, select

from orchestrator_core.redaction import hide
from orchestrator_core.runtime.notices import Notices
from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Batch, Writer
from orchestrator_scheduler.attention import records
from orchestrator_scheduler.attention.agents import AgentWatch
from orchestrator_scheduler.attention.feed import Feed
from orchestrator_scheduler.attention.gaps import Gaps
from orchestrator_scheduler.attention.item import UNRESOLVED, AttentionItem
from orchestrator_scheduler.attention.logins import LoginWatch
from orchestrator_scheduler.attention.tables import items
from orchestrator_scheduler.engine.concerns import DECISIONS, Concern, Relief, all_but
from orchestrator_scheduler.resources.catalog import Catalog
from orchestrator_scheduler.workers.roster import Roster

_MOST_OF_A_STEP = 10  # The rest of its items share one Attention item.
_MOST_CHARACTERS = 10_000  # Of a question.
_COMPANY = ". Another task has since worked in its directory, so check its files first"
_LONGEST_TIMER_SECS = 60  # Timers stand still while a laptop sleeps, and the clock does not.


class Inbox:
    def __init__(
        self, database: Database, writer: Writer, notices: Notices, catalog: Catalog, roster: Roster
    ) -> None:
        self.feed = Feed(database, notices)
        self.agents = AgentWatch(self.feed, catalog, roster)
        self.logins = LoginWatch(self.feed, catalog)
        self._gaps = Gaps(database, self.feed, catalog)
        self._writer = writer
        self._catalog = catalog
        self._said: defaultdict[str, list[Concern | Relief]] = defaultdict(list)
        self._troubled: dict[
            str, str
        ] = {}  # Tasks that may have an unresolved item: their projects.
        self._wake_at = math.inf  # When the first snooze ends.
        self._timer: asyncio.Handle | None = None

    def load(self, connection: Connection) -> None:
        for part in (self.feed, self.agents, self.logins, self._gaps):
            part.load(connection)
        unresolved = select(items.c.task_id, items.c.project).where(items.c.state.in_(UNRESOLVED))
        self._troubled = dict(connection.execute(unresolved).all())
        self._said.clear()
        self._wake_at = 0

    def hear(
        self, project: str, task_id: str, said: list[Concern | Relief], event_id: int = 0
    ) -> None:
        is_on = self._catalog.policy(project).attention_inbox_enabled
        for each in said:
            if isinstance(each, Relief):
                if task_id in self._troubled:
                    self._said[task_id].append(each)
            elif is_on or each.kind in DECISIONS:  # A step waits on it, so it is only hidden.
                self._troubled[task_id] = project
                self._said[task_id].append(each)
            else:
                self._gaps.skip(project, event_id)

    def forget(self, task_id: str) -> None:
        """The task is being deleted, so what it has just said no longer matters."""
        if task_id in self._troubled:
            self._said[task_id] = [Relief(all_but(), "task_deleted")]

    def warn_of_company(self, batch: Batch, task_id: str) -> None:
        """Whoever decides must know that the files which the question is about may have changed."""
        self.flush(batch)
        waiting = items.c.kind.in_(DECISIONS), items.c.state.in_(UNRESOLVED)
        for item in records.where(batch.connection, items.c.task_id == task_id, *waiting):
            if not item.summary.endswith(_COMPANY):
                item.summary += _COMPANY
                self.feed.change(item, "recurred", time.time())

    def mask(self, project: str, text: str) -> str:
        """A question or an answer, as others may see it."""
        # Secrets go before the cut, which could leave half of one.
        whole = hide(text, self._catalog.secret_values(project))
        left_out = len(whole) - _MOST_CHARACTERS
        shown = self._catalog.mask(project, whole[:_MOST_CHARACTERS])
        return f"{shown}\n[{left_out:,} more characters are not shown]" if left_out > 0 else shown

    def note_snooze(self, until: float) -> None:
        self._wake_at = min(self._wake_at, until)

    def flush(self, batch: Batch) -> None:
        """Bring the tables up to date with all that the engine has said."""
        for task_id, said in self._said.items():
            self._take(batch.connection, self._troubled[task_id], task_id, said, time.time())
        self._said.clear()
        self.feed.write(batch)

    def save(self, batch: Batch) -> None:
        self.flush(batch)
        now = time.time()
        self.agents.save(batch.connection, now)
        self.logins.save(batch.connection, now)
        self._gaps.save(batch, now)
        self.feed.write(batch)
        if now >= self._wake_at:
            self._end_snoozes(batch, now)
        self._set_timer(min(self._wake_at, self.agents.look_at), now)

    def _take(
        self,
        connection: Connection,
        project: str,
        task_id: str,
        said: list[Concern | Relief],
        now: float,
    ) -> None:
        wanted = [items.c.task_id == task_id, items.c.state.in_(UNRESOLVED)]
        reliefs = [each for each in said if isinstance(each, Relief)]
        is_whole = any(DECISIONS[0] in each.kinds and not each.attention_id for each in reliefs)
        if not is_whole:  # Thousands of approvals may be waiting.
            named = items.c.id.in_({each.attention_id for each in reliefs} - {None})
            wanted.append(items.c.kind.not_in(DECISIONS) | named)
        unresolved = {item.id: item for item in records.where(connection, *wanted)}
        for each in said:
            if isinstance(each, Relief):
                for item in _matching(unresolved, each):
                    self.feed.resolve(unresolved.pop(item.id), each.reason, now)
            elif not (each.yields_to and _matching(unresolved, Relief(each.yields_to))):
                item = self._item_for(connection, project, task_id, each, unresolved)
                if item.id in unresolved and item.id in self.feed.unwritten:
                    item.occurrence_count += 1  # What comes in one transaction is one change.
                else:
                    self.feed.change(item, item.next_occurrence, now)
                unresolved[item.id] = item
        if is_whole and not unresolved:
            del self._troubled[task_id]

    def _item_for(
        self,
        connection: Connection,
        project: str,
        task_id: str,
        concern: Concern,
        unresolved: dict[str, AttentionItem],
    ) -> AttentionItem:
        is_new = concern.attention_id(project, task_id) not in unresolved
        if is_new and concern.item_id and not concern.own_key:
            alike = _matching(unresolved, Relief([concern.kind], step_id=concern.step_id))
            if sum(bool(each.task_item_id) for each in alike) >= _MOST_OF_A_STEP:
                where = f" at step '{concern.step_id}'" if concern.step_id else ""
                summary = f"The same{where} for further items, which are counted as occurrences"
                concern = concern._replace(item_id=None, session_id=None, summary=summary)
        item_id = concern.attention_id(project, task_id)
        item = unresolved.get(item_id) or self.feed.find(connection, item_id)
        item = item or AttentionItem(
            item_id, project, concern.kind, "", task_id, concern.item_id, concern.step_id
        )
        item.summary = hide(concern.summary, self._catalog.secret_values(project))
        item.session_id = concern.session_id
        item.question = concern.question and self.mask(project, concern.question)
        return item

    def _end_snoozes(self, batch: Batch, now: float) -> None:
        is_snoozed = items.c.state == "snoozed"
        for item in records.where(batch.connection, is_snoozed, items.c.snoozed_until <= now):
            self.feed.change(item, "woken", now)
        self.feed.write(batch)
        first = select(func.min(items.c.snoozed_until)).where(is_snoozed)
        self._wake_at = batch.connection.scalar(first) or math.inf

    def _set_timer(self, at: float, now: float) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if at < math.inf:
            delay = min(max(at - now, 0.01), _LONGEST_TIMER_SECS)
            self._timer = asyncio.get_running_loop().call_later(delay, self._writer.wake)


def _matching(unresolved: dict[str, AttentionItem], relief: Relief) -> list[AttentionItem]:
    return [
        item
        for item in unresolved.values()
        if relief.covers(item.id, item.kind, item.step_id, item.task_item_id)
        and relief.attention_id in (None, item.id)
    ]
