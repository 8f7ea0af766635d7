"""`agent_login_failed`: one item for an agent, however many tasks its login has paused."""

from collections.abc import Iterator

from sqlalchemy import Connection, select

from orchestrator_core.manifests.agent import Agent
from orchestrator_core.storage.database import Record
from orchestrator_scheduler.attention import records
from orchestrator_scheduler.attention.feed import Feed
from orchestrator_scheduler.attention.item import UNRESOLVED, AttentionItem
from orchestrator_scheduler.attention.tables import items
from orchestrator_scheduler.engine.concerns import attention_id
from orchestrator_scheduler.engine.drivers import login_failure
from orchestrator_scheduler.engine.effects import Effects
from orchestrator_scheduler.resources.catalog import Catalog
from orchestrator_scheduler.tables import NOT_RUNNING, tasks
from orchestrator_scheduler.workers.roster import Key

_REMEDIES = {
    "claude": "Run `claude` and /login, or put ANTHROPIC_API_KEY in the agent's `env`",
    "codex": "Run `codex login`, or put CODEX_API_KEY in the agent's `env`",
    "gemini": "Run `gemini` and /auth, or put GEMINI_API_KEY in the agent's `env`",
}


class LoginWatch:
    def __init__(self, feed: Feed, catalog: Catalog) -> None:
        self._feed = feed
        self._catalog = catalog
        self._open: set[Key] = set()
        self._refused: list[tuple[Key, bool]] = []  # In this batch; and whether for lack of credit.
        self.repaired: set[Key] = set()  # Their tasks are to be resumed.

    def load(self, connection: Connection) -> None:
        is_ours = items.c.kind == "agent_login_failed", items.c.state.in_(UNRESOLVED)
        self._open = {(e.project, str(e.agent)) for e in records.where(connection, *is_ours)}
        self._refused, self.repaired = [], set()

    def note(self, project: str, effects: Effects) -> None:
        for run, report in effects.locked_out:
            self._refused.append(((project, str(run.agent)), report.reason == "billing"))
        for run, result in effects.results if self._open else ():
            if result.exit_code == 0 and (project, run.agent) in self._open:
                self.repaired.add((project, str(run.agent)))

    def take_repaired(self, connection: Connection, now: float) -> Iterator[Record]:
        """Close the items of agents that work again, and give the tasks that waited for them."""
        while self.repaired:
            project, agent = key = self.repaired.pop()
            self._open.discard(key)
            if (item := self._item(connection, key)).state != "resolved":
                self._feed.resolve(item, "condition_cleared", now)
            paused = select(tasks).filter_by(project=project, status="paused").where(NOT_RUNNING)
            rows = connection.execute(paused.order_by("number")).all()
            yield from (
                e for e in rows if (e.reason or b"").startswith(login_failure(agent).encode())
            )

    def save(self, connection: Connection, now: float) -> None:
        refused, self._refused = self._refused, []
        for (project, name), lacks_credit in refused:
            agent = self._catalog.specs(project, Agent).get(name)
            if agent and self._catalog.policy(project).attention_inbox_enabled:
                item = self._item(connection, (project, name))
                what = "has no credit left" if lacks_credit else "could not log in"
                item.summary = f"Agent '{name}' {what}, and its tasks are paused"
                remedy = "Add credit" if lacks_credit else _REMEDIES.get(agent.driver.provider)
                item.question = f"{remedy or 'Repair it'}. Then resume its tasks."
                self._feed.change(item, item.next_occurrence, now)
                self._open.add((project, name))

    def _item(self, connection: Connection, key: Key) -> AttentionItem:
        project, agent = key
        item_id = attention_id(f"agent-login:{project}:{agent}")
        found = self._feed.find(connection, item_id)
        return found or AttentionItem(item_id, project, "agent_login_failed", "", agent=agent)
