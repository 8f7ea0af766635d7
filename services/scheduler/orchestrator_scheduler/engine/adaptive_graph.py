"""What an adaptive planner is asked for, and checking what it gives."""

from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from orchestrator_core.manifests.model import Condition, Name, Text

PROMPT = """\
Plan the next steps for one item of a task. Print one JSON object, and nothing after it:

{"entry": "<node id>",
 "nodes": {"<node id>": {"id": "<node id>", "step_type": "<a capability of one of the agents>"}},
 "edges": [{"from": "<node id>", "to": "<node id>"}]}

A node may also have "agent_id", "template" (its prompt) and "prehook", and an edge "condition".
Those last two are CEL conditions over the names in "context". The graph must have no cycle.
This is the situation:

"""


class InvalidGraph(Exception):
    pass


def _when(value: Any) -> Any:
    """A planner may write a prehook as a manifest does."""
    return value.get("when") if isinstance(value, dict) else value or None


_Condition = Annotated[Condition | None, BeforeValidator(_when)]


class _Node(BaseModel):
    step_type: Text
    agent_id: Name | None = None
    template: str | None = None
    prehook: _Condition = None


class _Edge(BaseModel):
    source: str = Field(alias="from")
    to: str
    condition: _Condition = None


class _Graph(BaseModel):
    entry: str
    nodes: Annotated[dict[Name, _Node], Field(min_length=1, max_length=100)]
    edges: Annotated[list[_Edge], Field(max_length=1000)] = []


def read_graph(
    text: str | None, agents: dict[str, list[str]]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The nodes, the entry first and the rest in dependency order, and the edges."""
    if text is None:
        raise InvalidGraph("the planner printed no plan")
    try:
        graph = _Graph.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        problem = first.get("ctx", {}).get("message") or first["msg"]
        raise InvalidGraph(f"{'.'.join(map(str, first['loc'])):.200}: {problem}") from None
    ends = {graph.entry, *(end for edge in graph.edges for end in (edge.source, edge.to))}
    if unknown := ends - graph.nodes.keys():
        raise InvalidGraph(f"{min(unknown)!r:.100} is not one of its nodes")
    for name, node in graph.nodes.items():
        able = [agent for agent, capabilities in agents.items() if node.step_type in capabilities]
        if not able or node.agent_id not in (None, *able):
            raise InvalidGraph(f"no agent can take the {node.step_type!r:.100} of node '{name}'")
    sorter = TopologicalSorter({name: list[str]() for name in graph.nodes})
    for edge in graph.edges:
        sorter.add(edge.to, edge.source)
    try:
        order = sorted(sorter.static_order(), key=lambda name: name != graph.entry)
    except CycleError:
        raise InvalidGraph("it has a cycle") from None
    nodes = [{"id": name, **graph.nodes[name].model_dump()} for name in order]
    return nodes, [edge.model_dump(by_alias=True) for edge in graph.edges]
