"""What has already run, in a task and in its family: the tasks that resumes have tied it to."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection, select

from orchestrator_bus.envelope import unpack
from orchestrator_core.manifests.step import Step, walk
from orchestrator_core.storage.database import Record
from orchestrator_scheduler.resume.tables import plans
from orchestrator_scheduler.tables import events, items, runs, tasks

SPAWN_REASON = "resume_boundary:"

Owner = str | None  # An item's path, which is the same throughout a family. None is the task.


class Ran(NamedTuple):
    number: int  # A child goes on with its parent's clock, so these can be compared.
    exit_code: int | None
    task_id: str


@dataclass
class Past:
    # By owner and step id, in the task or else in the nearest task that it was resumed from.
    latest: defaultdict[Owner, dict[str, Ran]] = field(default_factory=lambda: defaultdict(dict))
    # The steps that have had their chance of an effect, anywhere in the family.
    begun: defaultdict[Owner, set[str]] = field(default_factory=lambda: defaultdict(set))
    is_rolled_back: bool = False  # In the task's last cycle.
    checkpoint: str | None = None

    def note(self, owner: Owner, step_id: str, ran: Ran, *, worker: str, is_own: bool) -> None:
        if is_own:
            self.latest[owner][step_id] = ran
        if worker or ran.exit_code == 0:  # Any other was refused before it had a process.
            self.begun[owner].add(step_id)

    def last_run(self, owner: Owner, step: Step) -> Ran | None:
        """A chain's is the last of its steps'."""
        of_owner = self.latest.get(owner, {})
        if not step.chain_steps:
            return of_owner.get(step.id)
        found = (of_owner[each.id] for _, each in walk([step]) if each.id in of_owner)
        return max(found, key=lambda ran: ran.number, default=None)


class Family(NamedTuple):
    line: list[str]  # From the first task down to this one.
    members: list[Record]  # All of them, each with `id`, `status` and `at_rest`.
    resumes: int  # How many plans they have executed.


def read_family(connection: Connection, task_id: str) -> Family:
    line, resumes = [task_id], 0
    is_resume = tasks.c.spawn_reason.startswith(SPAWN_REASON, autoescape=True)
    parent_of = select(tasks.c.parent_id).where(is_resume)
    while parent := connection.scalar(parent_of.filter_by(id=line[0])):
        line.insert(0, parent)
    ids, newest = set(line), line
    executed = select(plans.c.child_task_id).filter_by(status="succeeded")
    while newest:
        children = connection.scalars(executed.where(plans.c.task_id.in_(newest))).all()
        resumes += len(children)
        newest = [each for each in children if each and each not in ids]
        ids.update(newest)
    query = select(tasks.c.id, tasks.c.status, tasks.c.at_rest).where(tasks.c.id.in_(ids))
    return Family(line, [*connection.execute(query.order_by(tasks.c.number))], resumes)


def read_past(connection: Connection, family: Family, *, has_checkpoints: bool) -> Past:
    past, task_id = Past(), family.line[-1]
    of_item = (items.c.task_id == runs.c.task_id) & (items.c.order_no == runs.c.order_no)
    query = (
        select(items.c.path, runs.c.step, runs.c.number, runs.c.exit_code, runs.c.worker)
        .select_from(runs.outerjoin(items, of_item))
        .order_by(runs.c.number)
    )
    for member in family.members:  # The oldest first.
        is_own = member.id in family.line
        rows = connection.execute(query.where(runs.c.task_id == member.id))
        for path, step_id, number, exit_code, worker in rows:
            ran = Ran(number, exit_code, member.id)
            past.note(path, step_id, ran, worker=worker, is_own=is_own)
    if has_checkpoints:
        last = _last_event(connection, task_id, "cycle_started", "auto_rollback")
        past.is_rolled_back = bool(last and last.type == "auto_rollback")
        last = _last_event(connection, task_id, "checkpoint_created")
        past.checkpoint = unpack(last.payload)["ref"] if last else None
    return past


def _last_event(connection: Connection, task_id: str, *types: str) -> Record | None:
    query = select(events).filter_by(task_id=task_id, item_id=None).where(events.c.type.in_(types))
    return connection.execute(query.order_by(events.c.id.desc()).limit(1)).first()
