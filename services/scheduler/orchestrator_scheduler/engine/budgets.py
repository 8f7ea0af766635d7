"""Budgets: whether an agent step may start, what it may spend, and when its task pauses.

A task draws on each of its `accounts`, to which the caller adds what runs report. A driver that
takes a cap is given a share of what is free, so the caps of runs side by side add up to no more
than the remainder. A run that uses up its share is as good as interrupted: its step goes on with
a new share, or waits in `traffic.unfunded`.
"""

from dataclasses import replace
from typing import NoReturn

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.drivers import DriverEnd
from orchestrator_core.manifests.agent import Agent
from orchestrator_scheduler.engine import lifecycle
from orchestrator_scheduler.engine.accounts import PLACES, Account, counted
from orchestrator_scheduler.engine.concerns import Concern, Relief
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Start
from orchestrator_scheduler.engine.plan import needs_agent
from orchestrator_scheduler.engine.state import UNFINISHED, Lane, Run, Task

_LEAST_SHARE_USD = 0.01
# Of a shared budget a run leaves some to tasks that have yet to ask, but not at the price of
# being stopped every few replies.
_NEWCOMERS = 4
_AMPLE_SHARE_USD = 1
_FLAGS = {"max_cost_usd": "--budget-usd", "max_tokens": "--budget-tokens"}


def hold_back(turn: Turn, lane: Lane, agent: Agent) -> bool:
    """Have a lane wait if its agent step may not start now."""
    task = turn.task
    is_capped = _takes_cap(agent) and not task.step_of(lane.job).tty
    if not (_exhausted(task) or (is_capped and _is_all_promised(task))):
        return False
    task.traffic.unfunded.append(lane)
    turn.effects.lacks_funds = True
    return True


def fund(turn: Turn, run: Run, agent: Agent) -> None:
    """Set the cap of a run that is about to start."""
    task, data = turn.task, run.lane.job.data
    data.pop("cap_usd", None)
    turn.effects.metered = run if agent.driver.is_model else None
    if not _takes_cap(agent) or run.step.tty:
        return
    shares = [_share(task, each) for each in task.accounts if each.limit.max_cost_usd]
    if own := agent.driver.options.budgetCapUsd:  # It holds for all the runs of one attempt.
        own = max(round(own - data.get("spent_usd", 0), PLACES), min(own, _LEAST_SHARE_USD))
    if caps := [*shares, own] if own else shares:
        data["cap_usd"], data["is_own_cap"] = min(caps), min(caps) == own
        promise(task, run)


def cap_of(run: Run) -> float | None:
    cap: float | None = run.lane.job.data.get("cap_usd")
    return cap


def promise(task: Task, run: Run) -> None:
    if cap := cap_of(run):
        for account in task.accounts:
            account.caps[run] = cap


def refusal(task: Task, name: str, agent: Agent) -> str | None:
    """`apply` sees to this, but not for a frozen plan or for a task that a step has made up."""
    blind = next((each for each in task.accounts if each.limit.is_dollar_only), None)
    if not blind or agent.driver.abilities.reports_cost:
        return None
    lack = f"agent '{name}' reports no cost, and {_name(task, blind)} has only a max_cost_usd"
    return f"[budget_unenforceable] {lack}"


def has_share(run: Run) -> bool:
    """Whether its cap is a budget's, so that its step goes on past that."""
    return bool(cap_of(run)) and not run.lane.job.data["is_own_cap"]


def add_to_attempt(run: Run, end: DriverEnd) -> None:
    if cap := cap_of(run):
        data = run.lane.job.data
        data["spent_usd"] = data.get("spent_usd", 0) + counted(end, cap)[0]


def end_attempt(run: Run) -> None:
    run.lane.job.data.pop("spent_usd", None)


def weigh(turn: Turn) -> None:
    """Let the lanes that lack funds try again, or pause once nothing else is under way."""
    task, traffic = turn.task, turn.task.traffic
    if not task.may_start_steps:
        return
    if account := _exhausted(task):
        if not (task.runs or task.errands or traffic.moving or traffic.ready):
            _pause(turn, account)
    elif not _is_all_promised(task):
        traffic.ready += traffic.unfunded
        traffic.unfunded.clear()


def is_waiting(task: Task) -> bool:
    """Whether it may go on with no word from a person."""
    return task.awaits_daily_budget or (task.status == "running" and bool(task.traffic.unfunded))


def has_news(task: Task) -> bool:
    """Whether a Tick would move a task that is waiting."""
    if task.status == "paused":
        return not _pausing(task)
    return not task.runs if _exhausted(task) else not _is_all_promised(task)


def go_on_if_funded(turn: Turn) -> None:
    task = turn.task
    is_ours = task.position.paused_by in ("budget_exhausted", "daily_budget_exhausted")
    if task.status == "paused" and is_ours and not _pausing(task):
        lifecycle.queue(turn)


def resume(turn: Turn, given: Start) -> None:
    task = turn.task
    raised = _raises(task, given)
    require_room(task, raised)
    if not (raised and task.status in UNFINISHED):  # A running task only gets its raise.
        lifecycle.queue(turn, reset_blocked=given.reset_blocked)
    for account, wanted in raised.items():
        account.limit = wanted.limit
        turn.emit("budget_raised", **account.figures())


def require_room(task: Task, raised: dict[Account, Account] | None = None) -> None:
    """Refuse to resume a task that would only pause again."""
    if task.awaits_daily_budget and (daily := _pausing(task)):
        remedy = "It goes on by itself when there is room, or when you raise `daily_budget`."
        raise OrchestratorError(Code.RESOURCE_EXHAUSTED, _used_up(task, daily), remedy)
    after = [(raised or {}).get(each, each) for each in task.accounts if each.owner]
    account = next((each for each in after if each.is_exhausted), None)
    if account and _needs_agent_next(task):
        remedy = f"Give it a total above what is spent: {_command(task, account)}"
        raise OrchestratorError(Code.RESOURCE_EXHAUSTED, _used_up(task, account), remedy)


def warning(account: Account) -> Concern:
    summary = f"The budget of task {account.owner} has reached 80 %: {account.standing}"
    return Concern("budget_threshold", summary)


def _takes_cap(agent: Agent) -> bool:
    return "budgetCapUsd" in agent.driver.abilities.options


def _exhausted(task: Task) -> Account | None:
    return next((each for each in task.accounts if each.is_exhausted), None)


def _pausing(task: Task) -> Account | None:
    """An exhausted account of the sort that the task is paused for."""
    alike = (each for each in task.accounts if (each.owner is None) == task.awaits_daily_budget)
    return next((each for each in alike if each.is_exhausted), None)


def _is_all_promised(task: Task) -> bool:
    return any(each.free_usd() < _LEAST_SHARE_USD and each.caps for each in task.accounts)


def _share(task: Task, account: Account) -> float:
    traffic, free = task.traffic, account.free_usd()
    width = min(task.segment.max_parallel, traffic.active + len(traffic.waiting))
    askers = max(width - sum(run.id in task.runs for run in account.caps), 1)
    share = free / askers
    others = (each for each in account.tasks if each is not task and each.status in UNFINISHED)
    if account.owner is None or any(others):
        modest = free / (askers + len(account.caps) + _NEWCOMERS)
        share = min(share, max(modest, _AMPLE_SHARE_USD))
    return max(round(share, PLACES), min(free, _LEAST_SHARE_USD), 10**-PLACES)


def _pause(turn: Turn, account: Account) -> None:
    task = turn.task
    turn.emit("budget_exhausted", **account.figures())
    reason = f"[budget_exhausted] {_used_up(task, account)}"
    if account.owner is None:  # The project has one Attention item, for all of its tasks.
        reason += "; the task goes on by itself when there is room"
        lifecycle.pause(turn, "daily_budget_exhausted", reason)
        turn.effects.lacks_funds = True
        return
    remedy = _command(task, account)
    lifecycle.pause(turn, "budget_exhausted", f"{reason}; raise it with: {remedy}")
    turn.concern(Relief(["budget_threshold"], "superseded"))
    summary = f"The budget of task {account.owner} is used up: {account.standing}"
    turn.concern(Concern("budget_exhausted", summary, question=f"Cancel it, or raise it: {remedy}"))


def _raises(task: Task, given: Start) -> dict[Account, Account]:
    """The accounts as they would be: those that are used up, or else the nearest."""
    raised: dict[Account, Account] = {}
    for name, total in ("max_cost_usd", given.budget_usd), ("max_tokens", given.budget_tokens):
        if total is None:
            continue
        limited = [each for each in task.accounts if each.owner and getattr(each.limit, name)]
        if not limited:
            remedy = f"Leave out {_FLAGS[name]}. A daily budget is raised in the RuntimePolicy."
            _refuse(f"task {task.id} has no safety.budget with a {name}", remedy)
        for account in [each for each in limited if name in _lacking(each)] or limited[:1]:
            if total < (most := getattr(account.limit, name)):
                message = f"{_name(task, account)} has a {name} of {most}, which is more already"
                _refuse(message, f"Give {_FLAGS[name]} the new total, not an amount to add.")
            limit = raised.get(account, account).limit.model_copy(update={name: total})
            raised[account] = replace(account, limit=limit)
    return raised


def _needs_agent_next(task: Task) -> bool:
    if task.status == "failed":  # Its items start over.
        return any(needs_agent(step) and step.repeatable for step in task.plan.steps)
    if task.status != "paused":
        return False
    lanes = (*task.position.lanes, *(item.lane for item in task.items))
    jobs = (lane.job for lane in lanes if lane.todo)
    return any(
        job.kind == "planner" or (job.kind == "step" and needs_agent(task.step_of(job)))
        for job in jobs
    )


def _lacking(account: Account) -> list[str]:
    lacks = {"max_cost_usd": account.lacks_dollars, "max_tokens": account.lacks_tokens}
    return [name for name in lacks if lacks[name]]


def _command(task: Task, account: Account) -> str:
    flags = " ".join(f"{_FLAGS[name]} N" for name in _lacking(account))
    return f"orchestrator task resume {task.id} {flags}"


def _name(task: Task, account: Account) -> str:
    if account.owner is None:
        return f"the daily budget of project {task.project}"
    return (
        "the task's budget" if account.owner == task.id else f"the budget of task {account.owner}"
    )


def _used_up(task: Task, account: Account) -> str:
    return f"{_name(task, account)} is used up ({account.standing})"


def _refuse(message: str, remedy: str) -> NoReturn:
    raise OrchestratorError(Code.INVALID_ARGUMENT, message, remedy)
