"""Runs of an agent program: what it is told, what it tells, and the endings that are no failure.

| It ends with                    | The step                                                  |
|---------------------------------|-----------------------------------------------------------|
| a rate or usage limit, overload | waits for its agent, or takes another (`on_usage_limit`)  |
| a refused login, or no credit   | waits in a paused task                                    |
| its share of a budget used up   | goes on with another, or waits for one (`budgets`)        |
| a session that is gone          | begins a new one, unless a person asked for that very one |

Each of these counts as an interruption, so it spends no retry and harms no agent's health.
"""

from dataclasses import asdict, replace

from orchestrator_bus.operations.drivers import LIMITS, LOGIN_FAILURES, DriverCall, DriverEnd
from orchestrator_bus.operations.workers import Exit, Result
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.times import format_time
from orchestrator_scheduler.engine import (
    budgets,
    lifecycle,
    questions,
    sessions,
    step_events,
    tools,
)
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Narrated
from orchestrator_scheduler.engine.state import Run, Task

DEFAULT_TIMEOUT_SECS = 4 * 3600


def call_for(task: Task, run: Run, agent: Agent) -> DriverCall:
    driver, needs = agent.driver, run.step.behavior.driverRequirements
    options, sandbox = driver.options, task.plan.sandbox_of(run.step)
    kept = sessions.claimed(task, run.item, run.step)
    assert driver.provider != "shell" and driver.provider != "api"
    return DriverCall(
        provider=driver.provider,
        binary=driver.binary or driver.provider,
        permission_mode=options.permissionMode,
        model=options.model,
        max_turns=options.maxTurns,
        budget_cap_usd=budgets.cap_of(run),
        thinking_tokens=driver.claude.thinkingBudgetTokens,
        reasoning_effort=driver.codex.reasoningEffort,
        allowed_tools=options.allowedTools,
        raw_args=driver.rawArgs,
        asks=options.permissionMode == "ask" or needs.permissionEvents,
        tools=tools.toolbox(task, run, options),
        is_sandboxed=sandbox is not None,
        is_confined=sandbox is not None and sandbox.fs_mode != "inherit",
        session=kept.session if kept else None,
        forebear=task.plan.forebear,
        was_cut_short=run.lane.job.data.get("was_begun", False),
    )


def begin(task: Task, run: Run, agent: Agent) -> None:
    tools.begin(task, run)
    run.lane.job.data |= {"heard": 0, "permissions": {}, "on_limit": agent.on_usage_limit}


def note_shell_started(turn: Turn, run: Run) -> None:
    _emit(turn, "driver_started", run, session_available=False)


def hear(turn: Turn, run: Run, given: Narrated) -> None:
    data = run.lane.job.data
    for event in given.events[max(data["heard"] - given.first, 0) :]:
        if event.type == "approval_requested":
            questions.ask_permission(turn, run, event.payload)
        elif event.type == "approval_withdrawn":
            questions.withdraw_permission(turn, run, event.payload["request_id"])
        elif event.type == "coordination_tool_completed":
            _emit(turn, event.type, run, **tools.take_receipt(turn, run, event.payload))
        else:
            _emit(turn, event.type, run, **event.payload)
        if event.type == "driver_started" and given.session:
            sessions.keep(turn, run, given.session)
        data["was_begun"] = data.get("was_begun") or event.type == "driver_tool_use"
    data["heard"] = max(data["heard"], given.first + len(given.events))
    turn.changed(run.item)


def end(turn: Turn, run: Run, result: Result) -> Result:
    """Take what the program reported, and return the result as the step is to see it."""
    if report := result.driver:
        _report(turn, run, result, report)
        budgets.add_to_attempt(run, report)
        if result.exit_code != Exit.INTERRUPTED and _is_put_off(turn, run, result, report):
            return replace(result, ending="interrupted", exit_code=int(Exit.INTERRUPTED))
        if report.reason == "session_not_found":
            remedy = "Plan the resume again with --mode restart_from_boundary"
            result = replace(result, error=f"{result.error}. {remedy}")
    elif run.worker:
        _report(turn, run, result, DriverEnd())
    if result.exit_code != Exit.INTERRUPTED:
        sessions.release(turn.task, run)
        budgets.end_attempt(run)
    return result


def login_failure(agent: str) -> str:
    """How the reason of a task begins that is paused for this agent."""
    return f"[agent_login_failed] agent '{agent}' "


def _report(turn: Turn, run: Run, result: Result, report: DriverEnd) -> None:
    if report.session:
        sessions.keep(turn, run, report.session)
    if report.usage:
        _emit(turn, "driver_usage", run, **asdict(report.usage))
    is_cancelled = result.exit_code == Exit.INTERRUPTED
    _emit(
        turn,
        "driver_finished",
        run,
        outcome="cancelled" if is_cancelled else "failed" if result.exit_code else "success",
        exit_code=result.exit_code,
        reason=report.reason,
        retry_at=format_time(report.retry_at),
        denied_tools=report.denied_tools,
    )


def _is_put_off(turn: Turn, run: Run, result: Result, report: DriverEnd) -> bool:
    task, kept = turn.task, sessions.claimed(turn.task, run.item, run.step)
    if report.reason in LIMITS and run.lane.job.data["on_limit"] != "fail":
        turn.effects.limited.append((run, report))
    elif report.reason == "session_not_found" and kept and kept.claim == "wanted":
        sessions.forget(task, run.item, kept.session)
        _emit(turn, "provider_session_lost", run)
    elif report.reason == "budget":
        return budgets.has_share(run)
    elif report.reason not in LOGIN_FAILURES:
        return False
    elif not report.has_stale_login and task.status == "running":
        cause = str(result.error).partition("] ")[2]
        lifecycle.pause(turn, "login", f"{login_failure(str(run.agent))}cannot work. {cause}")
        turn.effects.locked_out.append((run, report))
    return True


def _emit(turn: Turn, event: str, run: Run, /, **payload: object) -> None:
    about = {"run_id": run.id, "agent_id": run.agent}
    step_events.emit(turn, event, run.lane, run.step, **payload | about)
