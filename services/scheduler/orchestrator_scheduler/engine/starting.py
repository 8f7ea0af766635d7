"""Taking up the offer of a slot: choosing an agent, and starting a run or refusing it."""

from collections import deque
from contextlib import suppress

from orchestrator_bus.envelope import MAX_MESSAGE_BYTES
from orchestrator_bus.operations.workers import Exit, Result
from orchestrator_core.expressions import ExpressionError
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import adaptive, budgets, drivers, runs, sessions
from orchestrator_scheduler.engine.assignments import assign, text_size
from orchestrator_scheduler.engine.conditions import Facts
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Offer
from orchestrator_scheduler.engine.plan import needs_agent
from orchestrator_scheduler.engine.selection import Candidate, choose
from orchestrator_scheduler.engine.state import Lane, Need, Run, Shortage, Task, Traffic
from orchestrator_scheduler.engine.traffic import need_of

_MAX_ASSIGNMENT_BYTES = MAX_MESSAGE_BYTES - 2 * 2**20


def start(turn: Turn, offer: Offer) -> Result | None:
    """Return the run's result if no process can be started for it."""
    task, traffic = turn.task, turn.task.traffic
    lane = traffic.ready.popleft()
    step, chosen = task.step_of(lane.job), None
    if needs_agent(step):
        queued_for = need_of(step, lane)
        sessions.pin_agent(turn, lane, step, offer.agents)
        if (need := need_of(step, lane)) != queued_for:
            _try_next(traffic, queued_for)
        found = choose(offer.agents, need, step.cost_preference, task.plan.workspace, turn.now)
        if isinstance(found, Shortage):
            traffic.unstaffed.setdefault(need, deque()).appendleft(lane)
            traffic.shortages[need], turn.effects.lacks_agent = found, need
            turn.effects.ailing = found.ailing
            return None
        chosen = found
        _try_next(traffic, need)
        if chosen and budgets.hold_back(turn, lane, chosen.agent):
            return None
    command = _agent_command(turn, lane, step, chosen.agent) if chosen else step.command
    run = runs.begin(turn, lane, command or "")
    run.agent = lane.job.agent = chosen.name if chosen else None
    if chosen:
        sessions.note_chosen(task, run)
        if chosen.agent.driver.is_model:
            drivers.begin(task, run, chosen.agent)
    if lane.job.kind == "planner":
        adaptive.brief_planner(turn, lane, offer.agents)
    if lane is traffic.newest:
        traffic.newest = None
        task.position.next_item_at = turn.now + task.segment.stagger_secs
    if refusal := _refusal(task, run, chosen, offer):
        return Result(run.id, "exited", *refusal)
    if chosen:
        budgets.fund(turn, run, chosen.agent)
    assignment = assign(task, run, chosen, offer.runner)
    if text_size(assignment) > _MAX_ASSIGNMENT_BYTES:
        error = f"[unsafe_substitution] its variables exceed {_MAX_ASSIGNMENT_BYTES >> 20} MiB"
        return Result(run.id, "exited", int(Exit.NOT_STARTED), error)
    run.worker, run.incarnation = offer.worker, offer.incarnation
    turn.effects.start.append(assignment)
    if chosen and not chosen.agent.driver.is_model:
        drivers.note_shell_started(turn, run)
    return None


def try_agents_again(task: Task) -> None:
    for need in [*task.traffic.unstaffed]:
        _try_next(task.traffic, need)


def _try_next(traffic: Traffic, need: Need) -> None:
    """Only the first lane in line tries, so that a thousand waiting ones cost nothing."""
    traffic.shortages.pop(need, None)
    if queue := traffic.unstaffed.get(need):
        traffic.ready.append(queue.popleft())
        if not queue:
            del traffic.unstaffed[need]


def _agent_command(turn: Turn, lane: Lane, step: Step, agent: Agent) -> str | None:
    for rule in agent.command_rules:
        with suppress(ExpressionError):  # Such as an unset variable, which counts as false.
            if Facts(turn, lane.item, step.id).hold(rule.when):
                return rule.command
    return agent.command


def _refusal(
    task: Task, run: Run, chosen: Candidate | None, offer: Offer
) -> tuple[int, str | None] | None:
    step = run.step
    if needs_agent(step) and not chosen:
        if step.mode == "init_once":  # With no command and no agent, it has nothing to do.
            return 0, None
        capability, agent = need_of(step, run.lane)
        which = f"agent named {agent}" if agent else "agent"
        lack = f"no enabled {which} has the capability '{capability}'"
        return int(Exit.NO_AGENT), f"[no_agent_available] {lack}"
    if chosen and (blind := budgets.refusal(task, chosen.name, chosen.agent)):
        return int(Exit.NOT_STARTED), blind
    if chosen and chosen.environment.error:
        return int(Exit.NOT_STARTED), chosen.environment.error
    if violation := offer.runner.violation():
        error = "[runner_policy_violation] runner.{} is not in runner.{}".format(*violation)
        return int(Exit.NOT_STARTED), error
    return None
