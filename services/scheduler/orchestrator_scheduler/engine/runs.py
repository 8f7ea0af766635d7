"""The life of a run, from the offer of a slot to its end."""

from contextlib import suppress

from orchestrator_bus.envelope import MAX_MESSAGE_BYTES
from orchestrator_bus.operations.workers import Exit, Progress, Result
from orchestrator_core.expressions import ExpressionError
from orchestrator_core.manifests.agent import Agent
from orchestrator_scheduler.engine import outcomes
from orchestrator_scheduler.engine.assignments import assign, text_size
from orchestrator_scheduler.engine.conditions import Facts
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Offer, RunLost
from orchestrator_scheduler.engine.plan import is_init
from orchestrator_scheduler.engine.selection import choose
from orchestrator_scheduler.engine.state import Item, Pulse, Run

_HEARTBEAT_SECS = 30
_LOW_OUTPUT_BYTES = 32
_MOST_LOSSES = 3
_MAX_ASSIGNMENT_BYTES = MAX_MESSAGE_BYTES - 2 * 2**20


def start(turn: Turn, offer: Offer) -> None:
    task = turn.task
    item = task.traffic.ready.popleft()
    step = task.next_step(item)
    chosen = None if step.command else choose(offer.candidates)
    command = _agent_command(turn, item, chosen.agent) if chosen else step.command
    run = begin(turn, item, command or "")
    run.agent = chosen.name if chosen else None
    if not command and is_init(step):  # With no command and no agent, it has nothing to do.
        return end(turn, run, Result(run.id, "exited", 0))
    if not command:
        error = f"[no_agent_available] no enabled agent has the capability '{step.capability}'"
        return refuse(turn, run, Exit.NO_AGENT, error)
    if violation := offer.runner.violation():
        error = "[runner_policy_violation] runner.{} is not in runner.{}".format(*violation)
        return refuse(turn, run, Exit.NOT_STARTED, error)
    assignment = assign(task, run, chosen.agent if chosen else None, offer.runner)
    if text_size(assignment) > _MAX_ASSIGNMENT_BYTES:
        error = f"[unsafe_substitution] its variables exceed {_MAX_ASSIGNMENT_BYTES >> 20} MiB"
        return refuse(turn, run, Exit.NOT_STARTED, error)
    run.worker, run.incarnation = offer.worker, offer.incarnation
    turn.effects.start.append(assignment)
    if item and item is task.traffic.newest:
        task.traffic.newest = None
        task.position.next_item_at = turn.now + task.segment.stagger_secs
    return None


def begin(turn: Turn, item: Item | None, template: str) -> Run:
    task, lane = turn.task, turn.task.lane(item)
    lane.attempts += 1
    number = task.tick()
    run = Run(
        id=task.run_id(number),
        number=number,
        item=item,
        step=task.next_step(item),
        attempt=lane.attempts,
        agent=None,
        template=template,
        worker="",
        incarnation="",
        started_at=turn.now,
    )
    task.runs[run.id] = run
    turn.effects.runs.append(run)
    subject = item or task.items[0]
    if subject.status == "pending":
        subject.status, subject.started_at = "running", subject.started_at or turn.now
        turn.changed(subject)
    turn.changed(item)
    turn.emit_step("step_started", item, run.step, run_id=run.id)
    return run


def refuse(turn: Turn, run: Run, exit_code: Exit, error: str) -> None:
    """Fail a run that no process could be started for."""
    end(turn, run, Result(run.id, "exited", int(exit_code), error))


def end(turn: Turn, run: Run, result: Result) -> None:
    task, traffic = turn.task, turn.task.traffic
    task.silent_runs -= run.state == "silent"
    del task.runs[run.id]
    run.state, run.ended_at, run.exit_code = "ended", turn.now, result.exit_code
    run.shown = result.command or run.shown
    turn.effects.runs.append(run)
    if result.exit_code == Exit.INTERRUPTED:
        outcomes.emit_finished(turn, run, result, interrupted=True)
    else:
        outcomes.record(turn, run, result)
    subject = run.item or task.items[0]
    if task.status != "running" and subject.status == "running":
        subject.status = "pending"
        turn.changed(subject)
    turn.changed(run.item)
    traffic.moving.append(run.item)
    traffic.in_step[run.step.id] -= 1
    if parked := traffic.parked.get(run.step.id):
        traffic.in_step[run.step.id] += 1
        traffic.ready.append(parked.popleft())


def stop(turn: Turn, run: Run) -> None:
    """Have a run killed. If it finishes first, its result still counts."""
    if run.state == "silent":
        abandon(turn, run)
    elif run.state == "running":
        run.state = "stopping"
        turn.effects.runs.append(run)
        turn.effects.kill.append(run)


def abandon(turn: Turn, run: Run) -> None:
    """End a run without waiting for its worker, whose late result will be refused."""
    turn.effects.kill.append(run)
    end(turn, run, Result(run.id, "interrupted", int(Exit.INTERRUPTED)))


def lose(turn: Turn, run: Run, loss: RunLost) -> None:
    if run.state != "stopping":
        lane = turn.task.lane(run.item)
        lane.losses += 1
        _emit_lost(turn, run, replay_safe=loss.replay_safe)
        if obstacle := _why_not_again(loss, lane.losses):
            lane.losses = 0
            lost = f"step '{run.step.id}' was cut short when it lost worker {run.worker}"
            turn.task.position.loss = f"{lost}, and {obstacle}"
        else:
            item_ids = [(run.item or turn.task.items[0]).id]
            turn.emit("orphaned_items_recovered", count=1, item_ids=item_ids)
    end(turn, run, Result(run.id, "lost", int(Exit.INTERRUPTED)))


def fall_silent(turn: Turn, run: Run) -> None:
    if run.state == "stopping":
        abandon(turn, run)
    elif run.state == "running":
        run.state = "silent"
        turn.task.silent_runs += 1
        turn.effects.runs.append(run)
        _emit_lost(turn, run, replay_safe=False, may_be_running=True)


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
    turn.emit_step(
        "step_heartbeat",
        run.item,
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


def _agent_command(turn: Turn, item: Item | None, agent: Agent) -> str | None:
    for rule in agent.command_rules:
        with suppress(ExpressionError):  # Such as an unset variable, which counts as false.
            if Facts(turn.task, item, turn.task.next_step(item).id).hold(rule.when):
                return rule.command
    return agent.command


def _why_not_again(loss: RunLost, losses: int) -> str | None:
    if not loss.replay_safe:
        return "its side_effect_class does not say that it is safe to run again"
    if not loss.auto_resume:
        return "the policy's resume.auto is off"
    return f"that has now happened {losses} times" if losses >= _MOST_LOSSES else None


def _emit_lost(turn: Turn, run: Run, **details: bool) -> None:
    turn.emit_step("worker_lost", run.item, run.step, worker=run.worker, run_id=run.id, **details)
