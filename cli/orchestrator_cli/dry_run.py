"""Printing a dry run."""

import sys

from orchestrator_bus.operations.tasks import Rehearsal, Rehearsed
from orchestrator_cli import output
from orchestrator_cli.log_printer import label


def show(rehearsal: Rehearsal, form: str) -> None:
    """Exit as the run itself would."""
    output.show(rehearsal, form, lambda: _text(rehearsal))
    if rehearsal["is_cut"]:
        output.note("The dry run was stopped here. Narrow it with --target-file or --step.")
    sys.exit(0 if rehearsal["status"] == "completed" or rehearsal["is_cut"] else 1)


def _text(rehearsal: Rehearsal) -> str:
    lines = [line for entry in rehearsal["steps"] for line in _lines(entry)]
    reason = f" ({rehearsal['reason']})" if rehearsal["reason"] else ""
    if not rehearsal["is_cut"]:
        lines.append(f"Dry run: the task would be {rehearsal['status']}{reason}")
    return "\n".join(map(output.plain, lines))


def _lines(entry: Rehearsed) -> list[str]:
    name = f"[{label(entry['step'], entry['item'])}] " if entry["step"] else ""
    match entry["kind"]:
        case "cycle":
            return [f"Cycle {entry['cycle']}"]
        case "prehook":
            return [f"{name}prehook: {entry['detail']}"]
        case "skip":
            return [f"{name}skipped: {entry['detail']}"]
        case "finalize":
            return [f"Item {entry['item']}: {entry['detail']}"]
        case "note":
            return [f"{name}{entry['detail']}"]
    agent = f"agent {entry['agent']}, " if entry["agent"] else ""
    lines = [f"{name}{agent}exit {entry['exit_code']}"]
    for prefix, text in (("$", entry["command"]), ("prompt:", entry["prompt"])):
        for at, line in enumerate((text or "").splitlines()):
            lines.append(f"    {' ' * len(prefix) if at else prefix} {line}")
    return lines
