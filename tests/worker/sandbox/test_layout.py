import os
import socket
import sys
from shlex import quote

import pytest

from support.install import events, resource
from support.sandboxes import PROBE, READ_ONLY, able, caged, denial, printed, writable


def test_a_read_only_workspace(project):
    project.write("a", "one\n")
    details = project.run(caged(project, "cat a; echo two > a", **READ_ONLY))

    assert (details["stdout"], project.lines("a")) == (b"one\n", ["one"])
    assert denial(details) == ("sandbox_denied", "file_write_denied")
    [event], task = events(details, "sandbox_denied"), details["task"]["id"]
    assert "a: Read-only file system" in event["stderr_excerpt"]
    assert (event["execution_profile"], event["backend"]) == ("caged", "bubblewrap")
    assert [each["kind"] for each in project.attention(task=task)] == ["sandbox_denied"]
    assert "sandbox_denied" in project.install.ok("task", "trace", task)


def test_only_the_writable_paths_take_writes(project, tmp_path):
    outside = tmp_path / "cache"
    command = able("touch docs/a", "touch b", f"touch {outside}/c", "test -w /etc", "mktemp")
    details = project.run(caged(project, command, **writable("docs", outside)))

    assert printed(details) == ["yes", "no", "yes", "no", "yes"]
    assert (os.listdir(project.path / "docs"), os.listdir(outside)) == (["a"], ["c"])


def test_the_probe_names_its_denial(project):
    step = caged(project, f"{PROBE} write-file --path a --contents b", **writable("docs"))

    assert denial(project.run(step)) == ("sandbox_denied", "file_write_denied")


def test_home_and_the_data_directory_are_hidden(project):
    home, data = project.install.home, project.install.data
    for name in ("private", "shared"):
        (home / name).write_text("text")
    command = able(
        *("cat ~/private", "cat ~/shared", "touch ~/shared", "touch ~/thrown-away"),
        *(f"test -e {data.client_socket}", f"ls {data.secrets}", f"touch {data.path}/a"),
        f"test -e /proc/{project.install.daemon.pid}/cmdline",
        "test -w /proc/sys/kernel/hostname",
        "grep -q '^CapEff:.0*$' /proc/self/status",
    )
    details = project.run(caged(project, command, readable_paths=["$HOME/shared"], **READ_ONLY))

    assert printed(details) == ["no", "yes", "no", "yes", *["no"] * 5, "yes"]
    assert not (home / "thrown-away").exists()


def test_inherit_hides_only_the_data_directory(project, tmp_path):
    command = able(f"touch {tmp_path}/a", "cat ~/log", f"ls {project.install.data.secrets}")

    assert printed(project.run(caged(project, command))) == ["yes", "yes", "no"]
    assert (tmp_path / "a").exists()


def test_a_socket_under_tmp_is_out_of_reach(project, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')"
    command = able(f"{sys.executable} -c {quote(connect)}")
    with socket.create_server(str(path), family=socket.AF_UNIX):
        assert printed(project.run(command, caged(project, command, **READ_ONLY))) == ["yes", "no"]


@pytest.mark.parametrize("field", ["writable_paths", "readable_paths"])
@pytest.mark.parametrize("form", ["link", "{}/link", "../other"])
def test_a_path_that_leads_out_of_the_workspace_is_refused(project, tmp_path, field, form):
    (tmp_path / "other").mkdir()
    (project.path / "link").symlink_to(tmp_path / "other")
    profile = {"fs_mode": "workspace_rw_scoped", field: [form.format(project.path)]}
    details = project.run(caged(project, "echo ran", **profile))

    assert "[path_outside_workspace]" in details["task"]["reason"]
    assert details["stdout"] == b""


def test_an_unset_variable_is_not_taken_for_nothing(project):
    details = project.run(caged(project, "true", **writable("$UNSET/")))

    assert "$UNSET/ names a variable that is not set" in details["task"]["reason"]


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_programs_on_the_path_work_and_their_neighbours_stay_hidden(project, tmp_path):
    home = tmp_path / "home"
    program(home / "lib/node_modules/tool/cli", 'cat "$(dirname "$(readlink -f "$0")")/../data"')
    program(home / ".local/share/other/1.0", "echo other")
    program(home / "python/bin/python", "echo python")
    program(home / "keys/script", "echo key")
    (home / "lib/node_modules/data").write_text("tool\n")
    for directory in ("python/lib", "python/include", ".local/bin", ".local/share/keyrings"):
        (home / directory).mkdir()
    (home / ".local/bin/tool").symlink_to("../../lib/node_modules/tool/cli")
    (home / ".local/bin/other").symlink_to(home / ".local/share/other/1.0")
    project.write(".venv/pyvenv.cfg", "")
    (own := project.path / ".venv/bin").mkdir()
    (own / "python").symlink_to(home / "python/bin/python")
    (own / "planted").symlink_to(home / "keys/script")
    (project.path / "bin").symlink_to(home / "keys")
    hidden = able(f"ls {home}/.local/share/keyrings", "planted", f"cat {home}/keys/script")
    step = caged(project, f"tool; other; python; {hidden}", **READ_ONLY)

    details = project.run(step, path=f"{own}:{project.path}/bin:{home}/.local/bin:/usr/bin:/bin")

    assert printed(details) == ["tool", "other", "python", "no", "no", "no"]


@pytest.mark.parametrize(("delivery", "command"), [("stdin", "cat"), ("file", "cat {prompt_file}")])
def test_an_agent_gets_its_prompt_and_bubblewrap_none_of_its_variables(project, delivery, command):
    outer = "tr '\\0' ' ' < /proc/1/environ; cat /proc/1/cmdline"
    project.apply(resource("EnvStore", "env", data={"GIVEN": "value-of-it"}))
    project.agent(
        f'{command}; echo " $GIVEN"; ({outer}) | grep -ac "GIVEN[=]" || :',
        promptDelivery=delivery,
        env=[{"fromRef": "env"}],
    )
    step = caged(project, None, {"type": "work"}, **READ_ONLY)

    assert printed(project.run(step, goal="hello")) == ["hello value-of-it", "0"]
