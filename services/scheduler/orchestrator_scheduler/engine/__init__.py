"""The engine decides what a task does next. It reads no clock, socket, file or database.

`advance(task, input, now)` moves the task on and returns what the caller must store and do. The
task is changed in place, because copying 100,000 items for each step would be the whole cost.

- A plan is a row of *segments*, and a cycle passes through them in order (`plan`, `stages`).
- A *lane* works through one segment. Each item has one, and the task has one for a task-scoped
  segment, or one per step where `depends_on` lets steps run side by side (`lanes`, `traffic`).
- What a lane has yet to do is a list of *jobs*, which is stored. A step is a job, and so are a
  checkpoint and a verdict. A job may replace itself with smaller ones (`jobs`).
- A job ends at once, or waits for a *run* (a process on a worker) or an *errand* (anything else
  outside the engine). Runs are stored; an errand is simply asked again after a restart.
- What came of the steps is on a *sheet*: the item's, laid over the task's (`standing`).

In signatures, `item: Item | None` names an owner of a sheet and variables; None is the task.
"""

from orchestrator_scheduler.engine.machine import advance

__all__ = ["advance"]
