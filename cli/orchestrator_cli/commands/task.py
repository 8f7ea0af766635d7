"""`task`."""

import importlib
import sys
import time
from keyword import iskeyword
from typing import Any, get_args

import click

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operation import Operation
from orchestrator_bus.operations.tasks import (
    MOST_TOKENS,
    MOST_USD,
    CancelTask,
    CreateTask,
    DeleteTask,
    FollowTask,
    GetTask,
    ListItems,
    ListTasks,
    PauseTask,
    PreviewRetry,
    RecoverTask,
    ResumeTask,
    RetryItem,
    StartTask,
    TaskChange,
    TaskDetails,
    TaskStatus,
)
from orchestrator_cli import on_demand, output, progress, usage
from orchestrator_cli.command import (
    Function,
    Group,
    call,
    collect,
    confirm,
    force_option,
    limit_option,
    output_option,
    pairs,
    project_option,
    setting,
)
from orchestrator_cli.log_printer import LogPrinter

_STATUS = click.Choice(get_args(TaskStatus))
_TASK_COLUMNS: output.Columns = {
    "ID": "id",
    "STATUS": "status",
    "ITEMS": lambda each: f"{each['finished_items']}/{each['total_items']}",
    "FAILED": "failed_items",
    **usage.COLUMNS,
    "PROJECT": "project_id",
    "NAME": "name",
}
_VERBOSE_COLUMNS: output.Columns = {
    "WORKFLOW": "workflow_id",
    "CREATED": "created_at",
    "DETAIL": lambda each: each["reason"] or each["waiting_for"],
    "GOAL": lambda each: each["goal"][:60],
}
_ITEM_COLUMNS: output.Columns = {
    "#": "order_no",
    "ID": "id",
    "STATUS": "status",
    "ITEM": "label",
    "ERROR": "last_error",
}
_RUN_COLUMNS: output.Columns = {
    "RUN": "id",
    "STEP": "phase",
    "AGENT": "agent_id",
    "EXIT": "exit_code",
    **usage.COLUMNS,
    "STARTED": "started_at",
    "ENDED": "ended_at",
}

task_argument = click.argument("task_id")
timeout_option = click.option(
    "--timeout", type=click.FloatRange(0), default=0, help="Give up after this many seconds."
)


def creation_options(command: Function) -> Function:
    """What `task create` and `run` share. Each is named after its field of CreateTask."""
    options = (
        click.option("-n", "--name", help="By default the workflow's name and the time."),
        click.option("-g", "--goal", help="What the task is for; templates read it as {goal}."),
        project_option,
        click.option(
            "-w", "--workspace", help="Needed if the project has several and no `default`."
        ),
        click.option("-W", "--workflow", help="Likewise."),
        click.option(
            "-t", "--target-file", "target_files", multiple=True, help="An item. Repeatable."
        ),
        click.option(
            "-S", "--step", "steps", multiple=True, help="Run only this step. Repeatable."
        ),
        click.option(
            "--base", metavar="REF", help="Begin an isolated task's branch here, not at HEAD."
        ),
        click.option(
            "--set",
            "variables",
            multiple=True,
            callback=pairs,
            metavar="KEY=VALUE",
            help="A variable. Repeatable.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def change(request: Operation[TaskChange], form: str) -> None:
    reply = call(request)
    output.show(reply, form, reply["message"])


class _Tasks(Group):
    # Each with its module, which `task list` should not have to wait for.
    ELSEWHERE = {"evidence": "timeline", "timeline": "timeline", "trace": "trace"}
    ELSEWHERE |= dict.fromkeys(("checkout", "continue", "diff"), "branch")

    def list_commands(self, context: click.Context) -> list[str]:
        return sorted([*self.commands, *self.ELSEWHERE])

    def find(self, name: str) -> click.Command | None:
        if name not in self.ELSEWHERE:
            return super().find(name)
        module = importlib.import_module(f"{__package__}.{self.ELSEWHERE[name]}")
        command: click.Command = getattr(module, f"{name}_" if iskeyword(name) else name)
        return command


@click.group(
    cls=_Tasks,
    aliases={"new": "create", "rm": "delete", "get": "info", "ls": "list", "log": "logs"},
)
def task() -> None:
    """Create, steer and inspect tasks. An id may be cut to any unique prefix."""


@task.command(mutates=True)
@creation_options
@click.option("--no-start", is_flag=True, help="Leave it for `task start`.")
@output_option()
def create(no_start: bool, form: str, **fields: Any) -> None:
    """Create a task and queue it."""
    change(CreateTask(**fields, start=not no_start, path=on_demand.own_path()), form)


@task.command("list")
@click.option("-s", "--status", type=_STATUS, help="Only tasks with this status.")
@click.option("-p", "--project", help="Only this project's tasks.")
@limit_option(100)
@output_option("table")
def list_tasks(status: TaskStatus | None, project: str | None, limit: int, form: str) -> None:
    """List tasks, newest first."""
    tasks = collect(
        ListTasks(status=status, project=project, limit=min(limit, 1000)), "tasks", limit
    )
    output.show_rows(
        tasks, form, {**_TASK_COLUMNS, **(_VERBOSE_COLUMNS if setting("verbose") else {})}
    )


@task.command()
@task_argument
@output_option("yaml")
def info(task_id: str, form: str) -> None:
    """Print a task with its items, runs and events."""
    details = call(GetTask(task=task_id))
    if details["truncated"]:
        output.note(f"Showing only the newest 1000 of its {', '.join(details['truncated'])}.")
    output.show(details, form, lambda: _overview(details))


@task.command()
@task_argument
@click.option("-s", "--status", help="Only items with this status.")
@output_option("table")
def items(task_id: str, status: str | None, form: str) -> None:
    """List a task's items in order."""
    output.show_rows(collect(ListItems(task=task_id, status=status), "items"), form, _ITEM_COLUMNS)


@task.command(mutates=True)
@click.argument("task_id", required=False)
@click.option("-l", "--latest", is_flag=True, help="The newest task that can be started.")
@output_option()
def start(task_id: str | None, latest: bool, form: str) -> None:
    """Queue a created, paused or failed task."""
    if latest == (task_id is not None):
        raise click.UsageError("Give either a task id or --latest.")
    change(StartTask(task=task_id), form)


@task.command(mutates=True)
@task_argument
@output_option()
def pause(task_id: str, form: str) -> None:
    """Stop a task's running steps and keep its place."""
    change(PauseTask(task=task_id), form)


@task.command(mutates=True)
@task_argument
@click.option("--reset-blocked", is_flag=True, help="Run blocked items again too.")
@click.option(
    "--budget-usd",
    type=click.FloatRange(0, MOST_USD, min_open=True),
    metavar="N",
    help="Raise its budget to N dollars in all.",
)
@click.option(
    "--budget-tokens",
    type=click.IntRange(1, MOST_TOKENS),
    metavar="N",
    help="Raise its budget to N tokens in all.",
)
@output_option()
def resume(task_id: str, form: str, **fields: Any) -> None:
    """Continue a paused task, or retry what failed in a failed one."""
    change(ResumeTask(task=task_id, **fields), form)


@task.command(mutates=True)
@click.argument("item_id")
@click.option("-f", "--force", is_flag=True, help="Do it. Without this, only say what it resets.")
@output_option()
def retry(item_id: str, force: bool, form: str) -> None:
    """Run one failing item again, with the task-scoped steps around it."""
    if not force:
        item = call(PreviewRetry(item=item_id))
        what = f"item {item['id']} ({output.plain(item['label'])}, {item['status']})"
        message = f"this would reset {what} and queue task {item['task_id']}"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Add --force to do it.")
    change(RetryItem(item=item_id), form)


@task.command(mutates=True)
@task_argument
@output_option()
def recover(task_id: str, form: str) -> None:
    """Give up the steps whose worker is gone, and run them again."""
    reply = call(RecoverTask(task=task_id))
    output.show(reply, form, reply["message"])


@task.command(mutates=True)
@task_argument
@output_option()
def cancel(task_id: str, form: str) -> None:
    """End a task for good."""
    change(CancelTask(task=task_id), form)


@task.command()
@task_argument
@timeout_option
@output_option()
def wait(task_id: str, timeout: float, form: str) -> None:
    """Wait until a task ends or pauses. Exits 0 only if it completed."""
    give_up = time.monotonic() + timeout
    request = FollowTask(task=task_id, logs=False, events="none", wait_secs=min(timeout, 0.5) or 10)
    for page in progress.pages(request):
        found = page["task"]
        if timeout and time.monotonic() >= give_up and not page["done"]:
            message = f"task {found['id']} is still {found['status']} after {timeout:g} s"
            raise OrchestratorError(
                Code.DEADLINE_EXCEEDED, message, "Wait again, or raise --timeout."
            )
    output.show(found, form, f"Task {found['id']} finished with status: {found['status']}")
    progress.exit_as(found)


@task.command()
@task_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the task ends or pauses.")
@click.option(
    "-n", "--tail", type=click.IntRange(0), default=100, show_default=True, help="Lines to show."
)
@click.option("--all", "everything", is_flag=True, help="Show every line.")
@click.option("--timestamps", is_flag=True, help="Begin each line with its time.")
def logs(task_id: str, follow: bool, tail: int, everything: bool, timestamps: bool) -> None:
    """Print what a task's steps wrote to stdout and stderr."""
    printer = LogPrinter(merge=True, timestamps=timestamps)
    request = FollowTask(
        task=task_id, events="none", tail=None if everything else tail, wait_secs=10 * follow
    )
    for page in progress.pages(request):
        printer.turn_to(page)
        for entry in page["logs"]:
            printer.add(entry)
        printer.flush()


@task.command()
@task_argument
@click.option(
    "--interval",
    type=click.FloatRange(0.1),
    default=2,
    show_default=True,
    help="Seconds between updates.",
)
@timeout_option
def watch(task_id: str, interval: float, timeout: float) -> None:
    """Show a task's progress until it ends or pauses."""
    progress.explain(
        progress.follow(task_id, sys.stdout, logs=False, interval=interval, timeout=timeout)
    )


@task.command(mutates=True)
@click.argument("task_ids", nargs=-1)
@force_option
@click.option("--all", "everything", is_flag=True, help="Every task that the filters match.")
@click.option("-s", "--status", type=_STATUS, help="With --all: only tasks with this status.")
@click.option("-p", "--project", help="With --all: only this project's tasks.")
@output_option()
def delete(
    task_ids: tuple[str, ...],
    force: bool,
    everything: bool,
    status: TaskStatus | None,
    project: str | None,
    form: str,
) -> None:
    """Stop tasks and remove their items, runs, events and logs."""
    if everything == bool(task_ids) or (task_ids and (status or project)):
        raise click.UsageError("Give task ids, or --all with any of --status and --project.")
    if everything:
        found = collect(ListTasks(status=status, project=project, limit=1000), "tasks")
        task_ids = tuple(each["id"] for each in found)
    confirm(f"Delete {len(task_ids)} task(s)?", force=force or not task_ids)
    replies, errors = [], []
    for task_id in task_ids:
        try:
            replies.append(call(DeleteTask(task=task_id)))
        except OrchestratorError as error:
            if len(task_ids) == 1 or error.code not in (Code.NOT_FOUND, Code.INVALID_ARGUMENT):
                raise
            output.print_error(error)
            errors.append(error.message)
    message = f"Deleted {len(replies)} task(s) ({len(errors)} error(s))"
    if len(task_ids) == 1 and not everything:
        message = replies[0]["message"]
    result = {
        "deleted": [each["task_id"] for each in replies],
        "errors": errors,
        "message": message,
        "request_id": replies[-1]["request_id"] if replies else None,
    }
    output.show(result, form, message)
    sys.exit(1 if errors else 0)


def _overview(details: TaskDetails) -> str:
    branch = {"BRANCH": "branch"} if details["task"]["branch"] else {}
    return "\n\n".join(
        [
            output.table([details["task"]], {**_TASK_COLUMNS, **branch, **_VERBOSE_COLUMNS}),
            *(
                [output.table(details["budgets"], usage.BUDGET_COLUMNS)]
                if details["budgets"]
                else []
            ),
            output.table(details["items"], _ITEM_COLUMNS),
            output.table(details["runs"], _RUN_COLUMNS),
        ]
    )
