"""`agent session`."""

import os
import sys
from typing import get_args

import click

from orchestrator_bus.operations.sessions import (
    LAST_OFFSET,
    AttachReader,
    AttachWriter,
    CloseSession,
    DetachReader,
    DetachWriter,
    GetSession,
    ListSessions,
    ReadTranscript,
    RenewLease,
    SendInput,
    State,
)
from orchestrator_cli import output
from orchestrator_cli.command import Group, call, collect, connect, limit_option, output_option

_PAGE = 500
_READER = "cli"
_COLUMNS: output.Columns = {
    "SESSION": "session_id",
    "STATE": "state",
    "TASK": "task_id",
    "STEP": "step_id",
    "AGENT": "agent_id",
    "PID": "pid",
    "WRITER": lambda each: (
        each["writer_actor"] and f"{each['writer_actor']} ({each['writer_client_id']})"
    ),
}

id_argument = click.argument("session_id")
mode_option = click.option(
    "--mode",
    type=click.Choice(["reader", "writer"]),
    default="reader",
    show_default=True,
    help="A writer holds the lease, and is the only one who can type.",
)
client_option = click.option("--client-id", required=True, help="The one given to `attach`.")
token_option = click.option(
    "--fencing-token", type=int, required=True, help="The one that `attach` printed."
)


@click.group(cls=Group, aliases={"ls": "list"})
def session() -> None:
    """Watch the terminals of `tty` steps, and take them over."""


@session.command("list")
@click.option("--task", help="Only this task's.")
@click.option("--agent", help="Only this agent's.")
@click.option("--state", type=click.Choice(get_args(State)), help="Only those in this state.")
@click.option("-p", "--project", help="Only this project's.")
@limit_option(100)
@output_option("table")
def list_sessions(
    task: str | None,
    agent: str | None,
    state: State | None,
    project: str | None,
    limit: int,
    form: str,
) -> None:
    """List sessions, newest first."""
    request = ListSessions(
        project=project, task=task, agent=agent, state=state, limit=min(limit, _PAGE)
    )
    output.show_rows(collect(request, "sessions", limit), form, _COLUMNS)


@session.command()
@id_argument
@output_option("yaml")
def get(session_id: str, form: str) -> None:
    """Show a session's state, process and lease."""
    output.show(call(GetSession(session=session_id)), form)


@session.command()
@click.option("--pid", type=click.IntRange(1, 2**31 - 1), required=True, help="A process id.")
@output_option("table")
def resolve(pid: int, form: str) -> None:
    """List the sessions whose process has or had this id. It is for diagnosis alone."""
    output.show_rows(collect(ListSessions(pid=pid), "sessions"), form, _COLUMNS)


@session.command()
@id_argument
@click.option(
    "--offset", type=click.IntRange(0, LAST_OFFSET), default=0, help="The byte to begin at."
)
@click.option("-f", "--follow", is_flag=True, help="Go on until the session ends.")
@click.option("--chunks-json", is_flag=True, help="Print JSON lines, each with `next_offset`.")
def read(session_id: str, offset: int, follow: bool, chunks_json: bool) -> None:
    """Print a session's transcript. It needs no attach."""
    import json

    for page in connect().stream(ReadTranscript(session=session_id, cursor=offset, follow=follow)):
        data = page["data"]
        if chunks_json and (data or page["done"]):
            chunk = {
                "session_id": session_id,
                "offset": page["cursor"] - len(data),
                "next_offset": page["cursor"],
                "stream": "transcript",
                "text": data.decode(errors="replace"),
                "eof": page["done"],
                "redacted": page["redacted"],
            }
            data = json.dumps(chunk, ensure_ascii=False).encode() + b"\n"
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


@session.command(mutates=True)
@id_argument
@mode_option
@click.option("--client-id", help="A name for this client. A writer's default is one of its own.")
@click.option("-i", "--interactive", is_flag=True, help="Type into it here; Ctrl-] releases it.")
@output_option("yaml")
def attach(session_id: str, mode: str, client_id: str | None, interactive: bool, form: str) -> None:
    """Attach as a reader, or take the writer lease for 30 s and get its fencing token."""
    if mode == "reader":
        if interactive:
            raise click.UsageError("--interactive needs --mode writer. To watch, use `read -f`.")
        output.show(call(AttachReader(session=session_id, client_id=client_id or _READER)), form)
        return
    request = AttachWriter(session=session_id, client_id=client_id or f"cli-{os.getpid()}")
    if interactive:
        from orchestrator_cli.takeover import take_over

        take_over(request)
    else:
        output.show(call(request), form)


@session.command(mutates=True)
@id_argument
@client_option
@token_option
@output_option("yaml")
def heartbeat(session_id: str, client_id: str, fencing_token: int, form: str) -> None:
    """Keep the writer lease for another 30 s."""
    request = RenewLease(session=session_id, client_id=client_id, fencing_token=fencing_token)
    output.show(call(request), form)


@session.command("send-input", mutates=True)
@id_argument
@client_option
@token_option
@click.option("--text", required=True, help="What to type, up to 4096 bytes.")
@click.option("--no-newline", is_flag=True, help="Do not press Enter after it.")
@output_option("yaml")
def send_input(
    session_id: str, client_id: str, fencing_token: int, text: str, no_newline: bool, form: str
) -> None:
    """Type a line into a session, as its writer."""
    data = os.fsencode(text if no_newline or text.endswith("\n") else f"{text}\n")
    request = SendInput(
        session=session_id, client_id=client_id, fencing_token=fencing_token, data=data
    )
    output.show(call(request), form)


@session.command(mutates=True)
@id_argument
@mode_option
@click.option("--client-id", help="The one given to `attach`.")
@click.option("--fencing-token", type=int, help="A writer's, as `attach` printed it.")
@output_option("yaml")
def detach(
    session_id: str, mode: str, client_id: str | None, fencing_token: int | None, form: str
) -> None:
    """Leave as a reader, or release the writer lease. The session goes on."""
    if mode == "reader":
        if fencing_token is not None:
            raise click.UsageError("A reader has no token. To release a lease, add --mode writer.")
        reply = call(DetachReader(session=session_id, client_id=client_id or _READER))
    elif client_id is None or fencing_token is None:
        raise click.UsageError("--mode writer needs --client-id and --fencing-token.")
    else:
        reply = call(
            DetachWriter(session=session_id, client_id=client_id, fencing_token=fencing_token)
        )
    output.show(reply, form)


@session.command(mutates=True)
@id_argument
@click.option("--expected-version", type=int, help="Refuse unless `state_version` is this.")
@output_option("yaml")
def close(session_id: str, expected_version: int | None, form: str) -> None:
    """End a session's processes: SIGTERM, and SIGKILL after 5 s. It needs --reason."""
    reply = call(CloseSession(session=session_id, expected_version=expected_version))
    output.show(reply, form)
    if reply["state"] == "draining":
        output.note("Its worker has not answered yet, and will end it when it does.")
