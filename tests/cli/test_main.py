import pytest

from orchestrator_bus.version import VERSION


def test_version_needs_no_daemon(install):
    stamp = install.json("version")

    assert (stamp["version"], list(stamp)) == (VERSION, ["version", "git_hash", "build_time"])
    assert install.ok("-V") == f"orchestrator {VERSION}\n"


def test_init_makes_a_default_workspace_once(install, tmp_path):
    (tmp_path / "first").mkdir()
    install.start()

    assert install.ok("init") == f"Orchestrator initialized at {install.data.path}\n"
    assert install.ok("init", "first") == install.ok("init", ".")
    assert install.json("get", "ws/default")["spec"] == {"work_dir": str(tmp_path / "first")}


@pytest.mark.parametrize(
    ("line", "exit_code"),
    [
        ("nonsense", 2),
        ("apply", 2),
        ("apply -f absent.yaml", 2),
        ("apply -f .", 2),
        ("apply -f /bin/sh", 1),
        ("apply -f /dev/zero", 1),
        ("apply -f - -p ../x", 1),
        ("task start", 2),
        ("task delete", 2),
        ("task list -s sleeping", 2),
        ("task info %", 1),
        ("task logs a -n 99999999999999999999999", 1),
        ("task list -p nowhere", 1),
        ("run --set novalue", 2),
        ("run -p nowhere", 1),
        ("run --goal \udcff", 1),
        ("init --idempotency-key " + "k" * 200, 1),
        ("describe agent", 1),
        ("daemon maintenance", 2),
        ("audit list", 2),
        ("audit get absent", 1),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_mistake_gives_an_error_and_no_traceback(daemon, line, exit_code):
    done = daemon.cli(*line.split())

    assert (done.returncode, done.stdout) == (exit_code, "")
    assert "Error: " in done.stderr and "internal_error" not in done.stderr


def test_listing_tasks_loads_no_slow_library(daemon):
    imports = daemon.cli("task", "list", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.split("|")[-1].strip() for line in imports.splitlines()}

    assert "zmq" in loaded
    assert not loaded & {"asyncio", "pydantic", "rich", "sqlalchemy", "structlog", "yaml"}
