"""Every kind of job, and who does it.

`begin` is called whenever the job is at the head of a lane that is free to move, so again after
a pause or a restart. It ends the job, puts others before it, or has the lane wait. `answered`
follows an errand, and `ended` a run that was not interrupted.
"""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

from orchestrator_bus.operations.workers import Result
from orchestrator_scheduler.engine import (
    adaptive,
    chains,
    checkpoints,
    dynamic,
    finalize,
    generation,
    invariants,
    lifecycle,
    loops,
    outcomes,
    ranking,
    sandboxes,
    self_reference,
    spawning,
    stages,
    steps,
    task_worktree,
    tickets,
    traffic,
    worktree_setup,
    worktrees,
)
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.state import Lane


def _never(*_: object) -> NoReturn:
    raise AssertionError("this does not happen to a job of this kind")


class Handlers(NamedTuple):
    begin: Callable[[Turn, Lane], None] = _never
    answered: Callable[[Turn, Lane, Answer], None] = _never
    ended: Callable[[Turn, Lane, Result], None] = _never


JOBS: dict[str, Handlers] = {
    # The frame of a task and its cycles.
    "find_items": Handlers(answered=lifecycle.take_items),
    "end_setup": Handlers(stages.end_setup),
    "begin_cycle": Handlers(loops.begin_cycle),
    "finalize": Handlers(finalize.finalize),
    "end_cycle": Handlers(loops.end_cycle),
    "decide": Handlers(loops.decide),
    "verdict": Handlers(lifecycle.judge),
    "remove_home": Handlers(answered=sandboxes.note_home_removed),
    # Steps.
    "steps": Handlers(steps.take_next),
    "step": Handlers(steps.begin, ended=outcomes.record),
    "end_chain": Handlers(chains.end),
    "end_scan": Handlers(steps.end_ticket_scan),
    "apply_winner": Handlers(ranking.apply_winner, ranking.note_applied),
    "store_result": Handlers(ranking.store_result, ranking.note_stored),
    "select": Handlers(ranking.end),
    "dynamic": Handlers(dynamic.add_steps),
    "planner": Handlers(adaptive.ask_planner, ended=adaptive.take_plan),
    "graph": Handlers(adaptive.take_next),
    # Post actions.
    "read_tickets": Handlers(tickets.read, tickets.take),
    "count_tickets": Handlers(tickets.count),
    "spawn_many": Handlers(spawning.read_goals, spawning.take_goals),
    "spawn": Handlers(spawning.spawn, spawning.note_child),
    "end_spawning": Handlers(spawning.end),
    "spend": Handlers(spawning.spend),
    "generate": Handlers(generation.read_items, generation.take_items),
    # Safeguards.
    "vet": Handlers(self_reference.vet, self_reference.take_verdict),
    "baseline": Handlers(invariants.digest, invariants.keep_baseline),
    "compare": Handlers(invariants.digest, invariants.compare),
    "probe": Handlers(traffic.queue_for_slot, ended=invariants.weigh_probe),
    "enforce": Handlers(invariants.enforce),
    "checkpoint": Handlers(checkpoints.take, checkpoints.note_taken),
    "auto_rollback": Handlers(checkpoints.count_cycle),
    "roll_back": Handlers(checkpoints.roll_back, checkpoints.note_rolled_back),
    # Worktrees.
    "open_worktree": Handlers(answered=task_worktree.note_opened),
    "commit_task": Handlers(task_worktree.commit, task_worktree.note_committed),
    "close_worktree": Handlers(answered=task_worktree.note_closed),
    "set_up": Handlers(traffic.queue_for_slot, ended=worktree_setup.weigh),
    "note_setup": Handlers(worktree_setup.note, worktree_setup.end),
    "require_clean": Handlers(worktrees.require_clean, worktrees.note_clean),
    "prepare_worktree": Handlers(worktrees.prepare, worktrees.note_prepared),
    "commit_worktree": Handlers(worktrees.commit, worktrees.note_committed),
    "tidy": Handlers(answered=worktrees.note_tidied),
}
