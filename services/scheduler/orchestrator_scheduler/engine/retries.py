"""`retry`: running a failed step again, after a wait that holds no slot."""

from hashlib import blake2b

from orchestrator_bus.operations.workers import Exit, Result
from orchestrator_core.manifests.step import Retry, Step
from orchestrator_scheduler.engine import step_events
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import Job, Lane

_LONGEST_SECS = 86_400
_JITTER = 0.25


def has_attempts_left(step: Step, job: Job) -> bool:
    most = step.retry.max_attempts if step.retry and not job.data.get("is_final") else 0
    return job.failures + 1 < most


def try_again(turn: Turn, lane: Lane, step: Step, result: Result) -> bool:
    """Put a failed step back, if it may be. Such an attempt leaves nothing but its event."""
    job = lane.job
    if not step.retry or result.exit_code == Exit.PREHOOK_ERROR:
        return False
    error = step_events.cause_of(result)
    if not has_attempts_left(step, job):
        step_events.emit(
            turn, "retry_exhausted", lane, step, attempts=job.failures + 1, cause=error
        )
        return False
    secs = _delay(step.retry, job.failures, f"{turn.task.id}/{turn.task.position.clock}")
    step_events.finished(turn, lane, step, result, error=error, retry_in_secs=round(secs, 3))
    lane.done(Job("step", job.subject, attempts=max(job.attempts, 1), failures=job.failures + 1))
    turn.delay(lane, turn.now + secs, f"attempt {job.failures + 2} of step '{step.id}'")
    return True


def _delay(retry: Retry, failures: int, seed: str) -> float:
    """Never less than was asked for, and spread out so that items do not retry in step."""
    chance = int.from_bytes(blake2b(seed.encode(), digest_size=4).digest()) / 2**32
    secs = min(retry.delay_secs * retry.backoff ** min(failures, 100), _LONGEST_SECS)
    return secs * (1 + _JITTER * chance)
