"""Completion, by pressing Tab in real shells."""

import os
import pty
import select
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from support.install import frozen, wait_for
from support.postgres import require

SHELLS = {
    "bash": ("bash --norc", 'eval "$(orchestrator completion bash)"'),
    "zsh": ("zsh -f", 'autoload compinit; compinit -u; eval "$(orchestrator completion zsh)"'),
    "fish": ("fish --no-config", "orchestrator completion fish | source"),
}


@contextmanager
def terminal(install, shell):
    """Gives a function that types a line and returns what the shell made of it."""
    require(shutil.which(shell), shell)
    program, setup = SHELLS[shell]
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", *program.split()],
        env=install.env | {"TERM": "xterm"},
        cwd=install.home,
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    )
    result = install.home / "typed"

    def send(keys):
        def has_run():
            while select.select([ours], [], [], 0)[0]:
                os.read(ours, 65536)
            return result.exists() and result.read_text().endswith("\n")

        result.unlink(missing_ok=True)
        os.write(ours, f"{keys} > typed\r".encode())
        wait_for(has_run)
        return result.read_text().strip()

    try:
        send(f"{setup}; echo")
        yield lambda line: send(f"orchestrator {line}\t\x01echo \x05").removeprefix("orchestrator ")
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_options_and_task_ids(project, daemon, shell):
    project.workflow({"id": "a", "command": "true"})
    task = project.create(start=False, name="a: $(b), 'c'\nd")
    for _ in range(60):  # It need not be among the newest.
        project.create(start=False)

    with terminal(daemon, shell) as tab:
        assert tab("db vac") == "db vacuum"
        assert tab("task logs --timest") == "task logs --timestamps"
        assert tab("debug --component con") == "debug --component config"
        for line in ("task info", "t rm 0", "event list --task"):
            assert tab(f"{line} {task[:8]}") == f"{line} {task}"


def offers(install):
    words = {"COMP_WORDS": "orchestrator task info ", "COMP_CWORD": "3"}
    done = install.cli(env={"_ORCHESTRATOR_COMPLETE": "bash_complete", **words})
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_without_a_daemon_it_is_silent_and_starts_none(install):
    assert offers(install) == []
    assert not install.data.path.exists()

    install.data.create()
    install.data.on_demand_marker.touch()
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(install.data.client_socket))

    assert offers(install) == []
    assert not install.data.pid_file.exists()


def test_it_offers_the_newest_first_and_gives_up_on_a_frozen_daemon(own_project):
    project = own_project()
    project.workflow({"id": "a", "command": "true"})
    tasks = [project.create(start=False) for _ in range(3)]

    assert offers(project.install) == [f"plain,{task}" for task in reversed(tasks)]
    with frozen(project.install.pid("scheduler")):
        assert offers(project.install) == []
