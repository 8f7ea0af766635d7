from support.history import LONG_OUTPUT
from support.install import wait_for


def test_status_and_migrations_cover_every_service(history, database_url):
    install = history.start().install
    history.task(LONG_OUTPUT)

    status = install.json("db", "status")
    listed = install.json("db", "migrations", "list")

    services = status.pop("services")
    versions = {
        "db_path": database_url or str(install.data.databases / "scheduler.db"),
        "current_version": 1,
        "target_version": 1,
    }
    assert status == versions | {
        "pending_versions": [],
        "pending_names": [],
        "is_current": True,
        "db_size_bytes": sum(each["db_size_bytes"] for each in services),
        "logs_size_bytes": sum(len(f"{n + 1}\n") for n in range(5000)),
        "archive_size_bytes": 0,
    }
    assert all(each["db_size_bytes"] > 10_000 for each in services)
    first = {"version": 1, "name": "0001_first", "applied": True}
    migrations = [first | {"service": name} for name in ("scheduler", "auditd", "sessiond")]
    assert listed == versions | {"migrations": migrations}
    assert "Logs: 23.3 KiB" in install.ok("db", "status", "-o", "table")


def test_vacuum_gives_back_the_space_of_deleted_events(history):
    install = history.start().install
    history.pad(history.task(), 100_000)
    install.ok("event", "cleanup", "--older-than", 0)

    done = install.json("db", "vacuum")

    assert list(done) == ["size_before", "size_after", "message", "request_id"]
    assert done["size_after"] < done["size_before"] - 5_000_000
    assert history.project.run("true")["status"] == "completed"
    assert install.json("audit", "get", done["request_id"])["action"] == "db.vacuum"


def test_a_missing_service_is_named(install):
    for service in ("broker", "scheduler"):
        install.spawn("orchestratord", service)
    wait_for(lambda: install.pid("scheduler"))

    for line in ("db status", "db vacuum", "db backup copy"):
        assert "the auditd is not running" in install.fails(*line.split())
    assert not [*install.home.glob("copy*")]
