"""Following a task: a live panel on a terminal, and plain lines in a pipe."""

import sys
import time
from typing import Any, TextIO

from orchestrator_bus.operations.tasks import EventInfo, FollowPage, FollowTask, TaskSummary
from orchestrator_cli import output
from orchestrator_cli.command import connect
from orchestrator_cli.log_printer import LogPrinter, label

_MOST_STEPS_SHOWN = 10


def follow(
    task: str, to: TextIO, *, logs: bool, interval: float, timeout: float = 0
) -> TaskSummary:
    """Show a task's progress until it ends or pauses, or for `timeout` seconds."""
    printer, panel = LogPrinter(notes=to), _Panel(to) if to.isatty() else None
    started = told_at = time.monotonic()
    told = None
    request = FollowTask(
        task=task, logs=logs, events="notable", wait_secs=min(interval, timeout or interval, 30)
    )
    try:
        for page in connect().stream(request):
            if panel and (page["logs"] or page["events"]):
                panel.hide()
            _print_in_order(page, printer)
            now, status = time.monotonic(), _status(page["task"])
            if not panel and status != told and now - told_at >= interval and not page["done"]:
                told, told_at = status, now
                printer.say(status)
            printer.flush()
            if panel and not printer.mid_line and not page["done"]:
                panel.show(page)
            if timeout and now - started >= timeout:
                break
    finally:
        if panel:
            panel.hide()
    summary = page["task"]
    verb = "finished with status:" if page["done"] else "is"
    printer.say(f"Task {summary['id']} {verb} {summary['status']}")
    printer.flush()
    return summary


def exit_as(task: TaskSummary) -> None:
    """Say why a task did not complete and what to do next, and exit 1 if so."""
    if task["status"] == "completed":
        return
    explain(task)
    sys.exit(1)


def explain(task: TaskSummary) -> None:
    if task["reason"]:
        output.note(f"Reason: {output.plain(task['reason'])}")
    if task["status"] in ("paused", "failed"):
        output.note(f"To go on: orchestrator task resume {task['id']}")


def _print_in_order(page: FollowPage, printer: LogPrinter) -> None:
    printer.turn_to(page)
    entries: list[Any] = [*page["logs"], *page["events"]]
    for entry in sorted(entries, key=lambda each: each["id"]):
        if "data" in entry:
            printer.add(entry)
        elif line := _describe(entry):
            printer.say(line)


def _describe(event: EventInfo) -> str | None:
    kind, about = event["event_type"], event["payload"]
    if "step_scope" not in about:
        return None
    name = label(about["step"], about["item"])
    if kind == "worker_lost":
        return f"[{name}] lost worker {about['worker']}"
    if kind == "step_finished" and "error" in about:
        return f"[{name}] failed{' (tolerated)' * ('tolerated' in about)}: {about['error']}"
    if kind == "step_started":
        return f"[{name}] started"
    if kind == "step_skipped":
        return f"[{name}] skipped: {about['reason']}"
    if kind == "step_finished":
        took = f"done in {_duration(about['duration_ms'] / 1000)}"
        return f"[{name}] {'interrupted' if 'interrupted' in about else took}"
    return None


def _status(task: TaskSummary) -> str:
    text = f"{task['status']}: {task['finished_items']}/{task['total_items']} items"
    if task["failed_items"]:
        text += f", {task['failed_items']} failed"
    return f"{text}, waiting for {task['waiting_for']}" if task["waiting_for"] else text


def _duration(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else f"{int(seconds // 60)}m{int(seconds % 60):02d}s"


class _Panel:
    def __init__(self, terminal: TextIO) -> None:
        from rich.console import Console
        from rich.live import Live

        self._live = Live(
            console=Console(file=terminal),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def show(self, page: FollowPage) -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        task, running = page["task"], page["running"]
        head = Table.grid(padding=(0, 1))
        bar = ProgressBar(
            total=task["total_items"] or 1, completed=task["finished_items"], width=24
        )
        head.add_row(
            bar, Text(_status(task), style="bold"), Text(output.plain(task["name"]), style="dim")
        )
        lines = [
            f"  {_duration(each['elapsed_secs']):>7}  {label(each['step'], each['item'])}"
            + (f"  ({each['agent']})" if each["agent"] else "")
            for each in running[:_MOST_STEPS_SHOWN]
        ]
        lines += ["           and more"] * (len(running) > len(lines))
        steps = (Text(output.plain(line), style="cyan", no_wrap=True) for line in lines)
        self._live.update(Group(head, *steps))
        self._live.start()
        self._live.refresh()

    def hide(self) -> None:
        self._live.stop()
