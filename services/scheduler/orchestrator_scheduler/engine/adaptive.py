"""Adaptive planning: an agent draws up an item's further steps, as a graph."""

import json
from collections.abc import Sequence
from typing import Any

from orchestrator_bus.operations.workers import Result
from orchestrator_core.expressions import ExpressionError
from orchestrator_scheduler.engine import marks, self_reference, step_events, tickets, traffic
from orchestrator_scheduler.engine.adaptive_graph import PROMPT, InvalidGraph, read_graph
from orchestrator_scheduler.engine.conditions import FACTS, Facts
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.plan import PLANNER
from orchestrator_scheduler.engine.selection import Candidate
from orchestrator_scheduler.engine.state import Job, Lane, Task

_LONGEST_VARIABLE = 1000  # In the planner's prompt, which may have to fit in an argument.
_FALLBACK = (
    {"id": "qa", "step_type": "qa"},
    {"id": "fix", "step_type": "fix", "prehook": "fix_required"},
)


def ask_planner(turn: Turn, lane: Lane) -> None:
    task, item = turn.task, lane.item
    assert item
    if item.sheet.halted_by or task.position.sheet.halted_by or self_reference.must_skip(item):
        lane.done()
    elif not tickets.refresh(task, lane):
        lane.job.subject = PLANNER
        traffic.queue_for_slot(turn, lane)


def brief_planner(turn: Turn, lane: Lane, agents: Sequence[Candidate]) -> None:
    task, adaptive = turn.task, turn.task.plan.workflow.adaptive
    facts = Facts(turn, lane.item, "adaptive_plan")
    history = [*task.position.sheet.history, *task.sheet(lane.item).history]
    history.sort(key=lambda entry: entry["at"])
    usable = {each.name: each.agent.capabilities for each in agents if each.agent.enabled}
    situation = {
        "context": {name: facts.lookup(name) for name in FACTS if name not in ("vars", "context")},
        "vars": {name: v[:_LONGEST_VARIABLE] for name, v in facts.variables.everything().items()},
        "history": history[max(len(history) - adaptive.max_history, 0) :],
        "agents": usable,
        "temperature": adaptive.temperature,
    }
    lane.job.data |= {
        "agents": usable,
        "prompt": PROMPT + json.dumps(situation, ensure_ascii=False),
    }
    _emit(turn, lane, "requested")


def take_plan(turn: Turn, lane: Lane, result: Result) -> None:
    task, agents = turn.task, lane.job.data["agents"]
    planner = task.step_of(lane.job)
    step_events.causes(turn, lane, planner, result)
    step_events.finished(turn, lane, planner, result)
    try:
        if result.exit_code:
            raise InvalidGraph(f"the planner failed: {step_events.cause_of(result)}")
        nodes, edges = read_graph(result.findings.report, agents)
    except InvalidGraph as error:
        _fall_back(turn, lane, str(error), agents)
        return
    task.sheet(lane.item).marks.pop(PLANNER, None)
    graph = {"entry": nodes[0]["id"], "nodes": nodes, "edges": edges}
    _emit(turn, lane, "succeeded", node_count=len(nodes), edge_count=len(edges), plan=graph)
    lane.done(Job("graph", data={"left": nodes[1:], "edges": edges, "reached": [nodes[0]["id"]]}))
    lane.first(_job(task, nodes[0]))


def take_next(turn: Turn, lane: Lane) -> None:
    """The nodes are in dependency order, so every edge into the next one can be judged."""
    data = lane.job.data
    if not data["left"]:
        lane.done()
        return
    if tickets.refresh(turn.task, lane):
        return
    node, *data["left"] = data["left"]
    edges = (e for e in data["edges"] if e["to"] == node["id"] and e["from"] in data["reached"])
    facts = Facts(turn, lane.item, node["id"])
    try:
        if any(not e["condition"] or facts.hold(e["condition"], "adaptive_edge") for e in edges):
            data["reached"] = [*data["reached"], node["id"]]
            lane.first(_job(turn.task, node))
    except ExpressionError as error:  # Leaving the node out could skip work without a word.
        marks.leave_as(turn.task, lane, PLANNER, f"the edge to '{node['id']}' is faulty: {error}")


def _fall_back(turn: Turn, lane: Lane, error: str, agents: dict[str, list[str]]) -> None:
    task = turn.task
    if task.plan.workflow.adaptive.fallback_mode == "fail_closed":
        _emit(turn, lane, "failed", error=error)
        marks.leave_as(task, lane, PLANNER, f"adaptive planning failed: {error}")
        lane.done()
        return
    _emit(turn, lane, "fallback_used", error=error)
    offered = {capability for each in agents.values() for capability in each}
    lane.done(*(_job(task, node) for node in _FALLBACK if node["step_type"] in offered))


def _job(task: Task, node: dict[str, Any]) -> Job:
    """A node may share a step's id, and so lift its mark, only if it does the same work."""
    namesake = task.plan.step_by_id.get(node["id"])
    if namesake and (namesake.mode, namesake.capability) != ("agent", node["step_type"]):
        node = node | {"id": f"adaptive_{node['id']}"}
        return _job(task, node)
    return Job("step", node["id"], {"node": node})


def _emit(turn: Turn, lane: Lane, outcome: str, **details: object) -> None:
    adaptive = turn.task.plan.workflow.adaptive
    turn.emit(
        f"adaptive_plan_{outcome}",
        lane.item,
        planner_agent=adaptive.planner_agent,
        cycle=turn.task.position.cycle,
        fallback_mode=adaptive.fallback_mode,
        **details,
    )
