"""The engine decides what a task does next. It reads no clock, socket, file or database.

`advance(task, input, now)` moves the task on and returns what the caller must store and do. The
task is changed in place, because copying 100,000 items for each step would be the whole cost.

A plan is a row of *segments*: consecutive steps with the same scope. A *lane* takes a segment's
steps one after another. The task has a lane for task-scoped steps and each item has its own; in
signatures, `item: Item | None` names a lane, and None is the task's. A *run* is one attempt at
one step in one lane.
"""

from orchestrator_scheduler.engine.machine import advance

__all__ = ["advance"]
