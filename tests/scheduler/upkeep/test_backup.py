import os
import re
import shutil
import signal
import stat
import sys
from pathlib import Path

import psutil
import pytest

from orchestrator_bus import OrchestratorError
from orchestrator_bus.operations.daemon import Initialize
from orchestrator_bus.operations.upkeep import BackUp
from support.history import LONG_OUTPUT, History
from support.install import ROOT, frozen, wait_for


def documented(heading):
    page = (ROOT / "docs/upkeep.md").read_text()
    return re.search(rf"### {heading}\n.*?```sh\n(.*?)```", page, re.DOTALL)[1]


def put(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def actions(install):
    return [each["action"] for each in install.json("audit", "list", "-p", "_system")][::-1]


def test_the_documented_restore_brings_back_the_moment_of_the_backup(history, request):
    install, project = history.start().install, history.project
    home, backup = install.data.path, install.home / "back up 备份"
    archived = history.task()
    install.ok("event", "cleanup", "--older-than", 0, "--archive")
    task = history.task(LONG_OUTPUT, "echo short")
    put(home / "stores/p/s/entry", "value")
    put(home / "secrets/keys/spare.key", "key")
    project.workflow({"id": "a", "command": "true"})
    unstarted = project.create(start=False)
    details, output = project.info(task), install.ok("task", "logs", task, "--all")

    done = install.json("db", "backup", backup.name)

    everything = [backup, *backup.rglob("*")]
    assert done["size_bytes"] == sum(each.stat().st_size for each in everything if each.is_file())
    assert {(e.is_dir(), stat.S_IMODE(e.stat().st_mode)) for e in everything} == {
        (True, 0o700),
        (False, 0o600),
    }
    assert not (backup / "secrets").exists() and "no secret keys" in done["message"]
    install.ok("task", "delete", task, "--force")
    for _ in range(5):
        install.ok("init")
    install.ok("audit", "verify")  # The old auditd is now far ahead of the backup.

    env = {"BACKUP": str(backup), "DATA": str(home)}
    steps = documented("On SQLite")
    if history.flags:
        env["URL"] = request.getfixturevalue("postgres").new_database()
        steps = documented("On PostgreSQL")
    restored = install.run("bash", "-euc", steps, env=env)

    assert restored.returncode == 0, restored.stderr
    assert "Audit chain is intact" in restored.stdout
    assert (project.info(task), install.ok("task", "logs", task, "--all")) == (details, output)
    assert (home / "stores/p/s/entry").read_text() == "value"
    assert (home / "secrets/keys/spare.key").read_text() == "key"
    assert [*(home / "archive/events" / archived).iterdir()]
    install.ok("daemon", "maintenance", "--disable")
    assert actions(install) == ["event.cleanup", "daemon.maintenance"]
    install.ok("task", "start", unstarted)
    assert project.wait(unstarted)["status"] == project.run("true")["status"] == "completed"
    install.ok("audit", "verify")


def test_a_backup_under_load_is_consistent(install):
    history = History(install, None).start()
    history.project.items(400)
    history.project.workflow({"id": "a", "scope": "item", "command": LONG_OUTPUT})
    task = history.project.create()
    wait_for(lambda: history.count("logs", task))
    backup = install.home / "backup"
    command = install.spawn("orchestrator", "db", "backup", backup)
    while command.poll() is None:
        install.client.call(Initialize())
        install.ok("audit", "verify")

    assert command.returncode == 0
    with history.engine.connect() as connection:
        run = connection.exec_driver_sql
        for name in ("scheduler", "auditd"):
            run(f"ATTACH '{backup}/db/{name}.db' AS {name}")
        copied = run("SELECT count(*) FROM auditd.audit_chain").scalar()
        assert 0 < copied <= run("SELECT count(*) FROM scheduler.scheduler_outbox").scalar()
        indexed = run("SELECT number, stdout_bytes FROM scheduler.runs WHERE stdout_bytes").all()
    sizes = {int(f.stem[-12:], 16): f.stat().st_size for f in (backup / "logs" / task).iterdir()}
    assert indexed and all(sizes[number] >= size for number, size in indexed)


def test_keys_need_the_admin_role(install):
    install.start()
    put(install.data.path / "secrets/keys/spare.key", "key")

    assert "needs the role admin" in install.fails("db", "backup", "b", "--include-keys")
    assert not (install.home / "b").exists()
    install.run("orchestratord", "control-plane", "set-local-role", "admin")
    install.ok("db", "backup", "b", "--include-keys")

    assert (install.home / "b/secrets/keys/spare.key").read_text() == "key"
    records = install.json("audit", "list", "-p", "_system")
    assert [each["status"] for each in records] == ["succeeded", "denied"]


def test_it_never_overwrites(install):
    home = install.start().home
    put(home / "file", "mine")
    (home / "empty").mkdir()
    (home / "dangling").symlink_to("nowhere")

    for name in ("file", "empty", "dangling", "."):
        assert "already exists" in install.fails("db", "backup", name)
    assert "is in no directory" in install.fails("db", "backup", "absent/b")
    assert "inside what it would copy" in install.fails("db", "backup", install.data.logs / "b")
    with pytest.raises(OrchestratorError, match="not an absolute path"):
        install.client.call(BackUp(path="relative"))
    assert (home / "file").read_text() == "mine" and not [*(home / "empty").iterdir()]


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
def test_a_backup_that_runs_out_of_space_leaves_nothing(install):
    install.start()
    put(install.data.path / "stores/large", "x" * 20_000_000)
    psutil.Process(install.pid("scheduler")).rlimit(psutil.RLIMIT_FSIZE, (10_000_000,) * 2)

    assert "Free some space" in install.fails("db", "backup", "copy")
    assert not [*install.home.glob("copy*")]


def test_a_backup_that_is_cut_short_does_not_look_complete_and_its_retry_clears_it(install):
    install.start()
    scheduler = install.pid("scheduler")

    with frozen(install.pid("auditd")):
        command = install.spawn("orchestrator", "db", "backup", "copy")
        [draft] = wait_for(lambda: [*install.home.glob("copy*")])
        os.kill(scheduler, signal.SIGKILL)
        assert ".incomplete-" in draft.name and not (draft / "backup.json").exists()

    assert command.wait() == 0
    assert [each.name for each in install.home.glob("copy*")] == ["copy"]


def test_without_pg_dump_it_says_so(install, postgres):
    install.env["PATH"] = str(Path(shutil.which("orchestratord", path=install.env["PATH"])).parent)
    install.start(f"--database-url={postgres.new_database()}")

    assert "pg_dump is not on the daemon's PATH" in install.fails("db", "backup", "copy")
    assert not [*install.home.glob("copy*")]
