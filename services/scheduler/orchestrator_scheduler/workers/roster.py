"""The roster: each agent's record, load and environment."""

from collections import Counter
from itertools import count

from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, select

from orchestrator_bus.envelope import pack, unpack
from orchestrator_bus.errors import OrchestratorError
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.stores import EnvStore, SecretStore
from orchestrator_core.runtime.records import canonical_hash
from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Batch
from orchestrator_core.times import format_time
from orchestrator_scheduler import tables
from orchestrator_scheduler.engine.effects import Effects, Event
from orchestrator_scheduler.engine.health import AgentRecord, Health, policy_for
from orchestrator_scheduler.engine.selection import Candidate, Environment
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.resources.catalog import Catalog

Key = tuple[str, str]  # A project, and an agent's name.

_RECORD = TypeAdapter(AgentRecord)
_DELETE = tables.agents.delete().filter_by(project=bindparam("project"), name=bindparam("name"))


class Roster:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._upsert = database.upsert(tables.agents)
        self._catalog = catalog
        self._turns = count(1)
        self._last_chosen: dict[Key, int] = {}
        self._records: dict[Key, AgentRecord] = {}
        self._unsaved: set[Key] = set()
        self.in_flight: Counter[Key] = Counter()
        self.changed: set[str] = set()  # Projects in which a waiting step may now find an agent.

    def load(self, connection: Connection) -> None:
        rows = connection.execute(select(tables.agents))
        self._records = {
            (r.project, r.name): _RECORD.validate_python(unpack(r.record)) for r in rows
        }
        self._unsaved, self.in_flight = set(), Counter()

    def save(self, batch: Batch) -> None:
        keys, self._unsaved = self._unsaved, set()
        gone = [{"project": p, "name": name} for p, name in keys if (p, name) not in self._records]
        kept = [
            {"project": project, "name": name, "record": pack(record)}
            for project, name in keys
            if (record := self._records.get((project, name)))
        ]
        batch.write(_DELETE, gone)
        batch.write(self._upsert, kept)

    def follow_catalog(self) -> None:
        """A deleted agent loses its record, and a changed one its health."""
        for key, record in list(self._records.items()):
            agent = self._catalog.specs(key[0], Agent).get(key[1])
            if agent is None:
                del self._records[key]
                self._unsaved.add(key)
            elif record.spec_hash != (spec_hash := canonical_hash(agent.stored())):
                record.spec_hash, record.health = spec_hash, Health()
                self._unsaved.add(key)

    def record(self, project: str, name: str) -> AgentRecord:
        return self._records.get((project, name)) or AgentRecord()

    def edit(self, project: str, name: str, agent: Agent) -> AgentRecord:
        """An agent's record, which will be stored with this batch."""
        if (project, name) not in self._records:
            self._records[project, name] = AgentRecord(canonical_hash(agent.stored()))
        self._unsaved.add((project, name))
        self.changed.add(project)
        return self._records[project, name]

    def candidate(self, project: str, name: str, agent: Agent) -> Candidate:
        return Candidate(
            name,
            agent,
            self.record(project, name),
            self._environment(project, agent),
            self.in_flight[project, name],
            self._last_chosen.get((project, name), 0),
        )

    def candidates(self, project: str) -> list[Candidate]:
        agents = self._catalog.specs(project, Agent)
        return [self.candidate(project, name, agent) for name, agent in agents.items()]

    def began(self, project: str, agent: str) -> None:
        self.in_flight[project, agent] += 1
        self._last_chosen[project, agent] = next(self._turns)

    def ended(self, project: str, agent: str) -> None:
        self.in_flight[project, agent] -= 1
        self.changed.add(project)

    def note_results(self, task: Task, effects: Effects, now: float) -> None:
        """Count finished runs, and add to the events if that changes an agent's health."""
        for run, report in effects.limited:
            if agent := self._catalog.specs(task.project, Agent).get(name := str(run.agent)):
                health = self.edit(task.project, name, agent).health
                health.note_limit(report, now)
                until = format_time(health.limited_until)
                about = {"agent_id": name, "reason": report.reason, "until": until}
                effects.events.append(Event("agent_limited", run.item_id, about, False))
        for run, result in effects.results:
            name = str(run.agent)
            if agent := self._catalog.specs(task.project, Agent).get(name):
                health = self.edit(task.project, name, agent).health
                if health.note(
                    run.step.capability, result, policy_for(agent, task.plan.workspace), now
                ):
                    is_ill = health.is_quarantined(now)
                    payload = {
                        "agent_id": name,
                        "healthy": not is_ill,
                        "diseased_until": format_time(health.diseased_until if is_ill else None),
                        "consecutive_errors": health.consecutive_errors,
                    }
                    effects.events.append(
                        Event("agent_health_changed", run.item_id, payload, False)
                    )

    def _environment(self, project: str, agent: Agent) -> Environment:
        values, secrets = dict(agent.driver.options.env), list[str]()
        for entry in agent.env:
            store = entry.refValue.name if entry.refValue else entry.fromRef
            if store is None:
                values[str(entry.name)] = str(entry.value)
                continue
            try:
                data, is_secret = self._read_store(project, store)
                taken = {str(entry.name): data[entry.refValue.key]} if entry.refValue else data
            except KeyError as error:
                lack = f"the agent's env takes from the store '{store}', and {error} is gone"
                return Environment(error=f"[unknown_reference] {lack}")
            except OrchestratorError as error:
                return Environment(error=f"[{error.code}] {error.message}. {error.remedy}")
            values |= taken
            secrets += taken.values() if is_secret else ()
        return Environment(values, secrets)

    def _read_store(self, project: str, name: str) -> tuple[dict[str, str], bool]:
        if plain := self._catalog.specs(project, EnvStore).get(name):
            return plain.data, False
        if name not in self._catalog.shelf(project, SecretStore):
            raise KeyError(name)
        return self._catalog.secrets(project, name), True
