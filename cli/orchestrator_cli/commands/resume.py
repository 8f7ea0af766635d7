"""`resume`."""

from typing import get_args

import click

from orchestrator_bus.operations.resume import (
    MOST_BOUNDARIES,
    Boundary,
    ExecuteResume,
    ListBoundaries,
    Mode,
    PlanResume,
    ResumePlan,
)
from orchestrator_bus.operations.workspaces import ANCHOR
from orchestrator_cli import output
from orchestrator_cli.command import (
    Group,
    call_patiently,
    collect,
    connect,
    limit_option,
    output_option,
    setting,
)

_PATIENCE_SECS = 600  # For a very large task, or workspace.


def _item(boundary: Boundary) -> str | None:
    return boundary["task_item_id"] if boundary["item_path"] == ANCHOR else boundary["item_path"]


_COLUMNS: output.Columns = {
    "BOUNDARY": "id",
    "STEP": "step_id",
    "FAILED ITEM": _item,
    "REPLAY-SAFE": lambda each: "yes" if each["replay_safe"] else "no",
    "MODES": lambda each: ",".join(each["modes"]),
    "REASON": "reason",
}


@click.group(cls=Group)
def resume() -> None:
    """Go on from a chosen step, after a preview of what that would repeat."""


@resume.command()
@click.argument("task_id")
@click.option("--steps-only", is_flag=True, help="Leave out the boundaries of failed items.")
@limit_option(100)
@output_option("table")
def boundaries(task_id: str, steps_only: bool, limit: int, form: str) -> None:
    """List where a task can go on from: each failed item's step, and then every step."""
    connect().timeout = _PATIENCE_SECS
    request = ListBoundaries(task=task_id, steps_only=steps_only, limit=min(limit, MOST_BOUNDARIES))
    rows: list[Boundary] = collect(request, "boundaries", limit)
    output.show_rows(rows, form, _COLUMNS)
    if rows and rows[-1]["task_item_id"]:
        output.note("Add --steps-only to see the boundaries that cover every item.")
    if form == "table" and rows:
        first = next((each for each in rows if each["modes"]), rows[0])
        mode = next(iter(first["modes"]), "restart_from_boundary")
        lead = "Preview one" if first["modes"] else "None can be used now. See why"
        line = f"orchestrator resume plan {first['task_id']} --boundary {first['id']} --mode {mode}"
        output.note(f"\n{lead} with:\n  {line}")


@resume.command(mutates=True)
@click.argument("task_id")
@click.option("--boundary", required=True, help="An id from `resume boundaries`.")
@click.option("--mode", required=True, type=click.Choice(get_args(Mode)), help="One of its modes.")
@click.option("--attention-item", help="The task's Attention item that this answers.")
@output_option("table")
def plan(task_id: str, boundary: str, mode: Mode, attention_item: str | None, form: str) -> None:
    """Preview a resume. The plan lasts 15 minutes, and changes neither task nor workspace."""
    made = call_patiently(
        PlanResume(task=task_id, boundary=boundary, mode=mode, attention_item=attention_item)
    )
    output.show(made, form, lambda: _describe(made))


@resume.command(mutates=True)
@click.argument("plan_id")
@click.option("--expected-state-version", "version", required=True, help="As the plan gave it.")
@click.option(
    "--elevated-confirmation", is_flag=True, help="Accept that an outside effect may be repeated."
)
@output_option()
def execute(plan_id: str, version: str, elevated_confirmation: bool, form: str) -> None:
    """Execute a plan, unless anything has changed. It needs --reason and --idempotency-key."""
    for name in ("reason", "idempotency_key"):
        if not setting(name):
            raise click.UsageError(f"Missing option '--{name.replace('_', '-')}'.")
    done = call_patiently(
        ExecuteResume(
            resume_plan=plan_id,
            expected_version=version,
            elevated_confirmation=elevated_confirmation,
        )
    )
    task_id = done["child_task_id"] or done["task_id"]
    what = "Child task enqueued" if done["child_task_id"] else "Task enqueued"
    lead = what if done["accepted"] else f"Already executed, so nothing was done. {what} then"
    text = f"{lead}: {task_id}\nFollow it with:\n  orchestrator task watch {task_id}"
    output.show(done, form, text)


def _describe(plan: ResumePlan) -> str:
    boundary, consequence = plan["boundary"], plan["consequence"]
    start = f"step {boundary['step_id']}" + (f" of {item}" if (item := _item(boundary)) else "")
    facts = [
        ("Plan", plan["id"]),
        ("Mode", plan["mode"]),
        ("Goes on from", "where it was paused" if plan["mode"] == "continue_task" else start),
        ("Runs in", "a child task" if consequence["creates_correlated_child"] else "the same task"),
        ("Steps to run", ", ".join(consequence["steps_to_run"]) or "none"),
        ("May also run", ", ".join(consequence["steps_that_may_run"])),
        ("Workspace rollback", "never"),
        ("Expires", plan["expires_at"]),
        *(("Needs elevation", reason) for reason in consequence["elevation_reasons"]),
        *(("Note", note) for note in consequence["notes"]),
    ]
    line = (
        f"orchestrator resume execute {plan['id']}"
        f" --expected-state-version {plan['expected_state_version']}"
        f" --idempotency-key {plan['id']}"
        + " --elevated-confirmation" * plan["elevated_confirmation_required"]
        + " --reason 'Reviewed the preview'"
    )
    lines = [f"{name + ':':20}{output.plain(value)}" for name, value in facts if value]
    return "\n".join([*lines, "", "Execute it with:", f"  {line}"])
