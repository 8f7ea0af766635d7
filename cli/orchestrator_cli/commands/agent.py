"""`agent`."""

import math
import time

import click

from orchestrator_bus.operations.agents import (
    AgentState,
    CordonAgent,
    DrainAgent,
    ListAgents,
    UncordonAgent,
)
from orchestrator_cli import output
from orchestrator_cli.command import Group, call, connect, output_option, project_option, setting
from orchestrator_cli.commands.session import session

_POLL_SECS = 0.1
_COLUMNS: output.Columns = {
    "NAME": "name",
    "STATE": lambda each: each["lifecycle_state"] if each["enabled"] else "disabled",
    "HEALTH": lambda each: _health(each),
    "ERRORS": "consecutive_errors",
    "IN FLIGHT": "in_flight_items",
    "CAPABILITIES": lambda each: ",".join(each["capabilities"]),
}

name_argument = click.argument("agent_name")


@click.group(cls=Group, aliases={"ls": "list"})
def agent() -> None:
    """Look at agents, and take them out of service."""


agent.add_command(session)


@agent.command("list")
@project_option
@output_option("table")
def list_agents(project: str | None, form: str) -> None:
    """List agents with their state, health and load."""
    output.show_rows(call(ListAgents(project=project)), form, _COLUMNS)


@agent.command(mutates=True)
@name_argument
@project_option
@output_option()
def cordon(agent_name: str, project: str | None, form: str) -> None:
    """Give an agent no new steps. Steps that only it can take wait."""
    reply = call(CordonAgent(agent=agent_name, project=project))
    output.show(reply, form, reply["message"])


@agent.command(mutates=True)
@name_argument
@project_option
@output_option()
def uncordon(agent_name: str, project: str | None, form: str) -> None:
    """Put an agent back in service, and end its quarantine."""
    reply = call(UncordonAgent(agent=agent_name, project=project))
    output.show(reply, form, reply["message"])


@agent.command(mutates=True)
@name_argument
@project_option
@click.option(
    "--timeout", type=click.FloatRange(0), help="After this many seconds, kill its steps."
)
@output_option()
def drain(agent_name: str, project: str | None, timeout: float | None, form: str) -> None:
    """Cordon an agent, and wait until its running steps are over."""
    reply = call(DrainAgent(agent=agent_name, project=project))
    force_at = math.inf if timeout is None else time.monotonic() + timeout
    while (state := _state(agent_name, project)) == "draining":
        if time.monotonic() >= force_at:
            output.note(f"Killing the steps that agent {agent_name} is still running.")
            forced = DrainAgent(agent=agent_name, project=project, force=True)
            connect().call(forced, reason=setting("reason"))
            force_at = math.inf
        time.sleep(_POLL_SECS)
    reply["message"] = f"Agent {state}: {agent_name}"
    output.show(reply, form, reply["message"])


def _state(name: str, project: str | None) -> str:
    agents = connect().call(ListAgents(project=project))
    return next((each["lifecycle_state"] for each in agents if each["name"] == name), "deleted")


def _health(state: AgentState) -> str:
    if not state["is_healthy"]:
        return f"quarantined until {state['diseased_until']}"
    return f"at its limit until {state['limited_until']}" if state["limited_until"] else "healthy"
