"""Following a task: a live panel on a terminal, and plain lines in a pipe."""

import os
import stat
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TextIO

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.tasks import EventInfo, FollowPage, FollowTask, TaskSummary
from orchestrator_cli import output, usage
from orchestrator_cli.command import connect
from orchestrator_cli.log_printer import LogPrinter, label

if TYPE_CHECKING:
    from rich.live import Live

_MOST_STEPS_SHOWN = 10
# The events, other than those of steps, that a person who is watching should hear of.
_LINES = {
    "cycle_started": "Cycle {cycle} of at most {max_cycles}",
    "workflow_terminated": "Guard {guard_step} ends the loop: {reason}",
    "ticket_created": "Ticket written: {path}",
    "items_generated": "Generated {count} item(s)",
    "items_generation_failed": "No items were generated from {from_var}: {error}",
    "item_selected": "Selected: {winner_label}",
    "task_spawned": "Spawned task {child_task_id}",
    "tasks_spawned": "Spawned tasks {child_task_ids}",
    "spawn_rejected": "A task was not spawned: {reason} is {limit}",
    "spawn_failed": "A task was not spawned: {error}",
    "invariant_violated": "Invariant {invariant} is violated ({on_violation}): {message}",
    "checkpoint_failed": "No checkpoint was taken: {error}",
    "auto_rollback": "Rolled back to cycle {rollback_to}; what was undone is kept at {rescue_ref}",
    "worktree_opened": "Working on {branch} in {worktree_path}",
    "worktree_kept": "{error}",
    "auto_rollback_failed": "The rollback was refused: {error}",
    "adaptive_plan_fallback_used": "The adaptive plan was not usable: {error}",
    "budget_threshold": "A budget has reached 80 %",
    "agent_limited": "Agent {agent_id} is at its provider's limit ({reason}) until {until}",
    "agent_health_changed": "Agent {agent_id} is quarantined until {diseased_until}",
}


def pages(request: FollowTask) -> Iterator[FollowPage]:
    """Follow a task, and say so if it is waiting to be started, or is deleted meanwhile."""
    task_id = None
    try:
        for page in connect().stream(request):
            if not task_id and page["task"]["status"] == "created" and not page["done"]:
                output.note(f"Waiting for: orchestrator task start {page['task']['id']}")
            task_id = page["task"]["id"]
            yield page
    except OrchestratorError as error:
        if task_id and error.code == Code.NOT_FOUND:
            raise OrchestratorError(Code.NOT_FOUND, f"task {task_id} was deleted") from None
        raise


def follow(
    task: str, to: TextIO, *, logs: bool, interval: float, timeout: float = 0
) -> TaskSummary:
    """Show a task's progress until it ends or pauses, or for `timeout` seconds."""
    # What goes down a pipe may reach the terminal at any moment, and a panel would erase it.
    is_piped = logs and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    printer, panel = LogPrinter(notes=to), _Panel(to) if to.isatty() and not is_piped else None
    started = told_at = time.monotonic()
    told = None
    request = FollowTask(
        task=task, logs=logs, events="notable", wait_secs=min(interval, timeout or interval, 30)
    )
    try:
        for page in pages(request):
            if panel and (page["logs"] or page["events"]):
                panel.hide()
            _print_in_order(page, printer)
            now, status = time.monotonic(), _status(page)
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


def sum_up(task: TaskSummary) -> None:
    """What a task has left, what that cost, and where to look at it."""
    cost, read, written = usage.cost(task), task["input_tokens"], task["output_tokens"]
    spent = [cost] if cost else []
    spent += [f"{read or 0:,} tokens in, {written or 0:,} out"] if read or written else []
    if task["branch"]:
        output.note(f"Branch: {task['branch']}")
    if task["branch"] or spent:
        output.note(f"Cost:   {', '.join(spent) or 'none reported'}")
    if task["branch"]:
        output.note(f"Next:   orchestrator task diff {task['id']}")


def exit_as(task: TaskSummary) -> None:
    """Say why a task did not complete and what to do next, and exit 1 if so."""
    if task["status"] == "completed":
        return
    explain(task)
    sys.exit(1)


def explain(task: TaskSummary) -> None:
    if task["reason"]:
        output.note(f"Reason: {output.plain(task['reason'])}")
    says_how = (task["reason"] or "").startswith("[budget_exhausted]")
    if task["status"] in ("paused", "failed") and not says_how:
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
        line = _LINES.get(kind)
        words = {key: " ".join(v) if isinstance(v, list) else v for key, v in about.items() if line}
        return line and output.plain(line.format_map(words)) if _is_news(kind, about) else None
    kind = kind.removeprefix("chain_").removeprefix("dynamic_")
    name = label(about["step"], about["item"])
    if kind == "worker_lost":
        return f"[{name}] lost worker {about['worker']}"
    if kind == "approval_requested":
        command = f"orchestrator attention get {about['attention_id']}"
        return f"[{name}] {output.plain(about['question']):.200}\n[{name}] to decide: {command}"
    if kind == "provider_session_lost":
        return f"[{name}] its provider session is gone, so it begins a new one"
    if kind == "approval_decided":
        return f"[{name}] {about['decision']} by {about['actor']}"
    if kind == "step_finished" and "error" in about:
        again = f" (again in {about['retry_in_secs']:.1f}s)" if "retry_in_secs" in about else ""
        return f"[{name}] failed{' (tolerated)' * ('tolerated' in about)}{again}: {about['error']}"
    if kind == "step_started":
        return f"[{name}] started"
    if kind == "step_skipped":
        return f"[{name}] skipped: {output.plain(about.get('detail', about['reason']))}"
    if kind == "step_finished":
        took = f"done in {_duration(about['duration_ms'] / 1000)}"
        return f"[{name}] {'interrupted' if 'interrupted' in about else took}"
    return None


def _is_news(kind: str, about: dict[str, Any]) -> bool:
    if kind == "cycle_started":
        return bool(about["max_cycles"] > 1)
    return not about["healthy"] if kind == "agent_health_changed" else True


def _status(page: FollowPage) -> str:
    task = page["task"]
    text = f"{task['status']}: {page['items_through']}/{task['total_items']} items"
    if task["failed_items"]:
        text += f", {task['failed_items']} failed"
    return f"{text}, waiting for {task['waiting_for']}" if task["waiting_for"] else text


def _duration(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else f"{int(seconds // 60)}m{int(seconds % 60):02d}s"


class _Panel:
    def __init__(self, terminal: TextIO) -> None:
        from rich.console import Console

        self._console = Console(file=terminal)
        self._live: Live | None = None

    def show(self, page: FollowPage) -> None:
        from rich.console import Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        task, running = page["task"], page["running"]
        head = Table.grid(padding=(0, 1))
        bar = ProgressBar(total=task["total_items"] or 1, completed=page["items_through"], width=24)
        head.add_row(
            bar, Text(_status(page), style="bold"), Text(output.plain(task["name"]), style="dim")
        )
        lines = [
            f"  {_duration(each['elapsed_secs']):>7}  {label(each['step'], each['item'])}"
            + (f"  ({each['agent']})" if each["agent"] else "")
            for each in running[:_MOST_STEPS_SHOWN]
        ]
        lines += ["           and more"] * (len(running) > len(lines))
        steps = (Text(output.plain(line), style="cyan", no_wrap=True) for line in lines)
        if self._live is None:
            # A stopped one remembers its height, and would erase that much of the output.
            self._live = Live(
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.update(Group(head, *steps), refresh=True)

    def hide(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None
