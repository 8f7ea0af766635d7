"""Listing agents, and taking them out of service."""

import time

from orchestrator_bus.operations.agents import (
    AgentState,
    CordonAgent,
    DrainAgent,
    ListAgents,
    UncordonAgent,
)
from orchestrator_bus.operations.daemon import Message
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.kinds import KINDS
from orchestrator_core.projects import DEFAULT_PROJECT
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_core.times import format_time
from orchestrator_scheduler.engine.health import AgentRecord, Health
from orchestrator_scheduler.engine.inputs import Evict
from orchestrator_scheduler.scheduler import Scheduler


@handles(ListAgents)
async def list_agents(scheduler: Scheduler, call: Call, request: ListAgents) -> list[AgentState]:
    def states(_: Batch) -> list[AgentState]:
        scheduler.catalog.require_project(call.subject.project)
        return agent_states(scheduler, request.project or DEFAULT_PROJECT)

    return await scheduler.look(states)


@handles(CordonAgent)
async def cordon(scheduler: Scheduler, call: Call, request: CordonAgent) -> Message:
    def change(_: Batch) -> Message:
        record = _record(scheduler, call, request.agent)
        if record.lifecycle == "active":
            record.lifecycle = "cordoned"
        return Message(message=f"Agent cordoned: {request.agent}", request_id=call.request_id)

    return await scheduler.commit(call, change)


@handles(UncordonAgent)
async def uncordon(scheduler: Scheduler, call: Call, request: UncordonAgent) -> Message:
    def change(_: Batch) -> Message:
        record = _record(scheduler, call, request.agent)
        record.lifecycle, record.drain_requested_at, record.health = "active", None, Health()
        return Message(message=f"Agent uncordoned: {request.agent}", request_id=call.request_id)

    return await scheduler.commit(call, change)


@handles(DrainAgent)
async def drain(scheduler: Scheduler, call: Call, request: DrainAgent) -> Message:
    def change(_: Batch) -> Message:
        record = _record(scheduler, call, request.agent)
        record.lifecycle = "draining"
        record.drain_requested_at = record.drain_requested_at or time.time()
        for task in list(scheduler.board.tasks.values()) if request.force else ():
            for run in list(task.runs.values()):
                if (task.project, run.agent) == (call.subject.project, request.agent):
                    scheduler.board.advance(task, Evict(run.id), call.cause)
        return Message(message=f"Agent draining: {request.agent}", request_id=call.request_id)

    return await scheduler.commit(call, change)


def agent_states(scheduler: Scheduler, project: str) -> list[AgentState]:
    states, now, roster = [], time.time(), scheduler.dispatcher.roster
    for name, agent in sorted(scheduler.catalog.specs(project, Agent).items()):
        record, in_flight = roster.record(project, name), roster.in_flight[project, name]
        is_drained = record.lifecycle == "draining" and not in_flight
        health = record.health
        is_ill = health.is_quarantined(now)
        states.append(
            AgentState(
                name=name,
                enabled=agent.enabled,
                lifecycle_state="drained" if is_drained else record.lifecycle,
                in_flight_items=in_flight,
                capabilities=agent.capabilities,
                drain_requested_at=format_time(record.drain_requested_at),
                is_healthy=not is_ill,
                diseased_until=format_time(health.diseased_until if is_ill else None),
                limited_until=format_time(health.limited_until if health.is_limited(now) else None),
                consecutive_errors=health.consecutive_errors,
            )
        )
    return states


def _record(scheduler: Scheduler, call: Call, name: str) -> AgentRecord:
    agent = scheduler.catalog.get(call.subject.project, KINDS["Agent"], name).spec
    assert isinstance(agent, Agent)
    return scheduler.dispatcher.roster.edit(call.subject.project, name, agent)
