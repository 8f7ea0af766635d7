"""Looking at a task as it is now, away from the writer, and saying what a resume of it means."""

import asyncio
from typing import NamedTuple, get_args

from sqlalchemy import Connection

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.resume import WITH_CHILD, Boundary, Consequence, Mode
from orchestrator_core.manifests.agent import Agent
from orchestrator_scheduler.engine.state import run_id
from orchestrator_scheduler.resume import boundaries
from orchestrator_scheduler.resume.boundaries import Place
from orchestrator_scheduler.resume.notes import notes
from orchestrator_scheduler.resume.obstacles import has_session, obstacle
from orchestrator_scheduler.resume.past import Family, read_family, read_past
from orchestrator_scheduler.resume.preview import preview
from orchestrator_scheduler.resume.sampling import Wanted, take_sample
from orchestrator_scheduler.resume.situation import Situation
from orchestrator_scheduler.resume.state_version import Stored, Version, read_stored, version_of
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tasks import records
from orchestrator_scheduler.workers.fleet import NoWorker

_MOST_REASONS = 50


class Review(NamedTuple):
    situation: Situation
    stored: Stored
    family: Family
    version: Version

    def require_verified(self) -> None:
        if doubt := self.version.doubt:
            message = f"the workspace could not be verified: {doubt.message}"
            raise OrchestratorError(doubt.code, message, doubt.remedy)

    def find(self, boundary_id: str) -> Place:
        task = self.situation.task
        for place in boundaries.places(self.situation):
            if boundaries.id_of(task, place) == boundary_id:
                return place
        raise OrchestratorError(
            Code.NOT_FOUND,
            f"task {task.id} has no boundary {boundary_id:.60}",
            f"They change as it runs. List them with: orchestrator resume boundaries {task.id}",
        )

    def describe(self, place: Place) -> Boundary:
        situation, item = self.situation, place.item
        task, step = situation.task, situation.task.plan.step_by_id[place.step_id]
        deciding = boundaries.deciding_step(situation, place)
        effects = situation.side_effects(deciding)
        ran = situation.last_run(step, item) if item else situation.latest_of_steps.get(step.id)
        return Boundary(
            id=boundaries.id_of(task, place),
            task_id=task.id,
            cycle=task.position.cycle,
            step_id=step.id,
            task_item_id=item.id if item else None,
            item_path=item.path if item else None,
            command_run_id=run_id(ran.task_id, ran.number) if ran else None,
            provider_session_available=has_session(situation, place),
            checkpoint_id=situation.past.checkpoint,
            side_effect_class=effects.kind,
            replay_safe=effects.is_replay_safe,
            modes=[mode for mode in get_args(Mode) if not obstacle(situation, place, mode)],
            reason=boundaries.explain(deciding.id, effects),
            state_version=self.version.text,
        )


def with_boundary(boundary_id: str) -> Wanted:
    return lambda situation, item: (
        boundary_id == boundaries.id_of(situation.task, boundaries.of_item(situation, item))
    )


async def review(scheduler: Scheduler, task_id: str, wanted: Wanted) -> Review:
    def read(connection: Connection) -> tuple[Situation, Stored, Family]:
        stored, family = read_stored(connection, task_id), read_family(connection, task_id)
        has_checkpoints = stored.plan.workflow.safety.takes_checkpoints
        past = read_past(connection, family, has_checkpoints=has_checkpoints)
        busy = next((each.id for each in family.members if not each.at_rest), None)
        situation = Situation(records.load_head(connection, stored.row), past, busy=busy)
        situation.is_overtaken = family.members[-1].id != task_id
        take_sample(situation, records.read_items(connection, task_id), wanted)
        records.load_runs(connection, situation.task)
        return situation, stored, family

    situation, stored, family = await scheduler.database.read(read)
    version = await version_of(scheduler, stored)
    catalog, project = scheduler.catalog, stored.row.project
    situation.applied = version.applied
    situation.agents, situation.runner = await scheduler.look(
        lambda _: (catalog.specs(project, Agent), catalog.policy(project).runner)
    )
    return Review(situation, stored, family, version)


async def consequence_of(
    scheduler: Scheduler, situation: Situation, place: Place, mode: Mode, plan_id: str
) -> Consequence:
    """It raises if the task cannot be resumed like that."""
    if refusal := await asyncio.to_thread(obstacle, situation, place, mode):
        raise refusal
    try:
        seen = await preview(situation, scheduler.fleet, place, mode, plan_id)
    except NoWorker:
        message = "a preview needs a worker, to look at the workspace"
        raise OrchestratorError(Code.STALE_STATE, message, "Start one, and try again.") from None

    def tell() -> Consequence:
        task = situation.task
        reasons = {
            step.id: f"{boundaries.explain(step.id, situation.side_effects(step))},"
            " and it has already run"
            for step in seen.repeated[:_MOST_REASONS]
        }
        deciding = boundaries.deciding_step(situation, place)
        effects = situation.side_effects(deciding)
        if mode != "continue_task" and not effects.is_replay_safe:
            reasons.setdefault(deciding.id, boundaries.explain(deciding.id, effects))
        reuses = mode == "resume_provider_session"
        return Consequence(
            mode=mode,
            task_id=task.id,
            boundary_id=boundaries.id_of(task, place),
            step_id=place.step_id,
            task_item_id=place.item.id if place.item else None,
            steps_to_run=[*seen.likely.started],
            steps_that_may_run=seen.possible,
            elevation_reasons=[*reasons.values()],
            notes=[*notes(situation, place, mode, seen.likely)],
            creates_correlated_child=mode in WITH_CHILD,
            workspace_rollback=False,
            provider_session_reuse=reuses,
            fallback_mode="restart_from_boundary" if reuses else None,
        )

    return await asyncio.to_thread(tell)
