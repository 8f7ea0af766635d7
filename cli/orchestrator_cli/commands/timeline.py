"""`task timeline` and `task evidence`."""

import re
from typing import Any, get_args

import click

from orchestrator_bus.operations.history import (
    MOST_ENTRIES,
    Category,
    Entry,
    FollowTimeline,
    GetTimeline,
    OpenedEvidence,
    OpenEvidence,
    Timeline,
)
from orchestrator_cli import output
from orchestrator_cli.command import Command, call, connect, output_option, setting

PRUNED = "Events of this task were removed by a clean-up, so its history is not complete."

_ROW = "{:20}  {:12}  {:9}  {}"
_HEADING = _ROW.format("TIME", "CATEGORY", "STATUS", "WHAT")
_COLOURS = {"completed": "green", "failed": "red", "running": "cyan"}


@click.command(cls=Command)
@click.argument("task_id")
@click.option("--cursor", help="Go on from the cursor of an earlier page.")
@click.option(
    "-l",
    "--limit",
    type=click.IntRange(1, MOST_ENTRIES),
    default=50,
    show_default=True,
    help="Entries in a page.",
)
@click.option(
    "--category",
    "categories",
    type=click.Choice(get_args(Category)),
    metavar="CATEGORY",
    multiple=True,
    help=f"Only these. Repeatable. One of: {', '.join(get_args(Category))}.",
)
@click.option("-f", "--follow", is_flag=True, help="Show every entry, then changes until it ends.")
@output_option("table")
def timeline(
    task_id: str,
    cursor: str | None,
    limit: int,
    categories: tuple[Category, ...],
    follow: bool,
    form: str,
) -> None:
    """Show what a task did, in order. With -v, all the evidence too."""
    if follow:
        _follow(FollowTimeline(task=task_id, categories=[*categories], cursor=cursor), form)
        return
    request = GetTimeline(task=task_id, categories=[*categories], limit=limit, cursor=cursor)
    request.turning_point = form == "table" and not cursor and not categories
    page = call(request)
    shown = {key: value for key, value in page.items() if key != "turning_point"}
    output.show(shown, form, lambda: _table(page))
    if page["history_pruned"]:
        output.note(PRUNED)
    command = f"orchestrator task timeline {task_id}"
    if request.turning_point and page["task_status"] == "failed" and not page["turning_point"]:
        output.note(f"For its failures: {command} --category failure")
    if page["has_more"]:
        same = "".join(f" --category {each}" for each in categories)
        output.note(f"There is more: {command}{same} --cursor {page['next_cursor']}")


@click.command(cls=Command)
@click.argument("uri")
@output_option()
def evidence(uri: str, form: str) -> None:
    """Open a timeline entry's evidence: a run with the end of its output, a log or an artifact."""
    if session := re.fullmatch(r"orchestrator://sessions/(.+)", uri):
        opened = _open_transcript(uri, session[1])
    else:
        opened = call(OpenEvidence(uri=uri))
    if opened["expired"]:
        output.note("The log has expired.")
    if opened["truncated"]:
        whole = f"orchestrator task logs {opened['task_id']} --all"
        whole = f"orchestrator agent session read {session[1]}" if session else whole
        output.note(f"Showing the last 64 KiB. For all of it: {whole}")
    if form != "table":
        output.show(opened, form)
        return
    if not re.search(r"/(stdout|stderr|artifacts/\d+)$", uri):
        for name, value in opened["details"].items():
            click.echo(f"{name + ':':16}{output.plain(value)}")
        click.echo(nl=bool(opened["text"]))
    # Nothing that a terminal would obey, but for the ends of lines.
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", opened["text"])
    click.echo(text, nl=bool(text) and not text.endswith("\n"))


def _open_transcript(uri: str, session_id: str) -> OpenedEvidence:
    """Transcripts are sessiond's, so the scheduler cannot open one."""
    from orchestrator_bus.operations.sessions import CHUNK_BYTES, GetSession, ReadTranscript

    session, page = call(GetSession(session=session_id)), call(ReadTranscript(session=session_id))
    if is_long := page["size"] > CHUNK_BYTES:
        page = call(ReadTranscript(session=session_id, cursor=page["size"] - CHUNK_BYTES))
    return OpenedEvidence(
        uri=uri,
        task_id=session["task_id"],
        content_type="text/plain",
        details={key: session.get(key) for key in ("session_id", "step_id", "state", "exit_code")},
        text=page["data"].decode(errors="ignore"),
        truncated=is_long,
        expired=False,
        redacted=True,
    )


def _follow(request: FollowTimeline, form: str) -> None:
    import json

    pages: Any = connect().stream(request)  # type: ignore[type-var]
    was_pruned = None
    for page in pages:
        if was_pruned is None and form == "table":
            click.echo(_HEADING)
        if page["history_pruned"] and not was_pruned:
            output.note(PRUNED)
        was_pruned, newest = page["history_pruned"], page["snapshot_max_event_id"]
        for entry in page["entries"]:
            change = {"kind": "upsert", "entry": entry, "snapshot_max_event_id": newest}
            if form == "json":
                click.echo(json.dumps(change, ensure_ascii=False))
            elif form == "yaml":
                click.echo(f"---\n{output.to_yaml([change])}", nl=False)
            else:
                click.echo(_lines(entry))


def _table(page: Timeline) -> str:
    lines = [_HEADING, *map(_lines, page["entries"])]
    if point := page["turning_point"]:
        success, failure = point["last_success"], point["first_failure"]
        lines += ["", f"Last success:   {_what(success) if success else '-'}"]
        lines += [f"First failure:  {_what(failure)}"]
        if failure["evidence"]:
            lines += [f"Evidence:       orchestrator task evidence {failure['evidence'][0]['uri']}"]
    return "\n".join(lines)


def _lines(entry: Entry) -> str:
    status = entry["status"] or "-"
    coloured = click.style(f"{status:9}", _COLOURS.get(status))
    lines = [
        _ROW.format(f"{entry['occurred_at'][:19]}Z", entry["category"], coloured, _what(entry))
    ]
    count = None if setting("verbose") else int(entry["category"] == "failure")
    lines += [_ROW.format("", "", "", f"  {each['uri']}") for each in entry["evidence"][:count]]
    return "\n".join(lines)


def _what(entry: Entry) -> str:
    actor, summary = entry["actor"], entry["summary"]
    by = f" by {actor['id']}" if actor and actor["type"] != "system" else ""
    if len(summary) > 320 and not setting("verbose"):
        summary = f"{summary[:319]}…"
    return output.plain(f"{entry['title']}{by}: {summary}" if summary else entry["title"] + by)
