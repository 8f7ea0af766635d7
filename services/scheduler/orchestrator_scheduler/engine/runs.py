"""The life of a run. What its result means is for its job to say."""

from typing import Literal

from orchestrator_bus.operations.workers import Exit, Progress, Result
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import questions, step_events, traffic
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import Lane, Pulse, Run, run_id

_HEARTBEAT_SECS = 30
_LOW_OUTPUT_BYTES = 32


def begin(turn: Turn, lane: Lane, template: str) -> Run:
    task, run = turn.task, _new(turn, lane, template)
    task.runs[run.id] = run
    note_begun(turn, lane, run.step, run.id)
    return run


def note_begun(turn: Turn, lane: Lane, step: Step, run_id: str | None = None) -> None:
    subject = lane.item or turn.task.first
    if subject.status == "pending":
        subject.status, subject.started_at = "running", subject.started_at or turn.now
        turn.changed(subject)
    turn.changed(lane.item)
    step_events.started(turn, lane, step, run_id)


def note_instant(turn: Turn, lane: Lane, exit_code: int, since: float | None = None) -> str:
    """Record a step that needed no process as a run like any other, and return its id."""
    run = _new(turn, lane, "")
    run.state, run.ended_at, run.exit_code = "ended", turn.now, exit_code
    run.started_at = since or turn.now
    return run.id


def close(turn: Turn, run: Run, result: Result) -> None:
    task = turn.task
    task.silent_runs -= run.state == "silent"
    del task.runs[run.id]
    run.state, run.ended_at, run.exit_code = "ended", turn.now, result.exit_code
    questions.withdraw(turn, run)
    run.shown = result.command or run.shown
    turn.effects.runs.append(run)
    if result.exit_code == Exit.INTERRUPTED:
        step_events.finished(turn, run.lane, run.step, result, interrupted=True)
    elif run.agent and run.worker:
        turn.effects.results.append((run, result))
    subject = run.item or task.first
    if task.status != "running" and subject.status == "running":
        subject.status = "pending"
        turn.changed(subject)
    turn.changed(run.item)
    task.traffic.fresh_tickets.clear()
    traffic.leave_step(task.traffic, run.lane, run.step)


def stop(turn: Turn, run: Run, state: Literal["stopping", "evicted"] = "stopping") -> None:
    """Have a run killed. If it finishes first, its result still counts."""
    if run.state == "silent":
        if state == "stopping":
            abandon(turn, run)
    elif run.state not in ("stopping", state):
        run.state = state
        turn.effects.runs.append(run)
        turn.effects.kill.append(run)


def abandon(turn: Turn, run: Run) -> None:
    """End a run without waiting for its worker, whose late result counts only for its cost."""
    turn.effects.kill.append(run)
    close(turn, run, Result(run.id, "interrupted", int(Exit.INTERRUPTED)))


def note_progress(turn: Turn, run: Run, progress: Progress) -> None:
    if run.state == "silent":
        run.state = "running"
        turn.task.silent_runs -= 1
        turn.effects.runs.append(run)
    if progress.command:
        run.shown = progress.command
        turn.effects.runs.append(run)
    last = run.pulse
    if progress.elapsed_secs - last.elapsed_secs < _HEARTBEAT_SECS:
        return
    stdout_delta = progress.stdout_bytes - last.stdout_bytes
    stderr_delta = progress.stderr_bytes - last.stderr_bytes
    stagnant = last.stagnant + 1 if stdout_delta + stderr_delta <= _LOW_OUTPUT_BYTES else 0
    due = progress.elapsed_secs // _HEARTBEAT_SECS * _HEARTBEAT_SECS
    run.pulse = Pulse(due, progress.stdout_bytes, progress.stderr_bytes, stagnant)
    step_events.emit(
        turn,
        "step_heartbeat",
        run.lane,
        run.step,
        elapsed_secs=int(progress.elapsed_secs),
        stdout_bytes=progress.stdout_bytes,
        stderr_bytes=progress.stderr_bytes,
        stdout_delta_bytes=stdout_delta,
        stderr_delta_bytes=stderr_delta,
        stagnant_heartbeats=stagnant,
        output_state="low_output" if stagnant >= 3 else "active",
        pid=progress.pid,
        pid_alive=True,
    )


def _new(turn: Turn, lane: Lane, template: str) -> Run:
    task, job, number = turn.task, lane.job, turn.task.tick()
    job.attempts += 1
    run = Run(
        id=run_id(task.id, number),
        number=number,
        lane=lane,
        item_id=(lane.item or task.first).id,
        step=task.step_of(job),
        attempt=job.attempts,
        template=template,
        started_at=turn.now,
    )
    turn.effects.runs.append(run)
    return run
