import hashlib
import re
import stat
from pathlib import Path

import pytest

from support.install import resource
from support.resources import apply

LOGINS = resource("SecretStore", "logins", data={"A": "hunter2"})


@pytest.fixture
def project(own_project, database_flags):
    project = own_project("--uds-max-role=admin", *database_flags)
    project.apply(LOGINS)
    return project


def states(install):
    return [each["state"] for each in install.json("secret", "key", "ls")["keys"]]


def history(install, *flags):
    return [e["event_kind"] for e in install.json("secret", "key", "history", *flags)["events"]]


def is_readable(project):
    return "unchanged" in apply(project, LOGINS, flags=["--dry-run"]).stdout


def test_the_first_key_is_private_and_an_operator_cannot_change_it(daemon):
    key = daemon.json("secret", "key", "status")["active_key"]
    file = Path(key["file_path"])

    assert (key["key_id"], file.parent) == ("primary", daemon.data.secrets / "keys")
    assert key["fingerprint"] == hashlib.sha256(file.read_bytes()).hexdigest()[:16]
    assert [stat.S_IMODE(each.stat().st_mode) for each in (file, file.parent)] == [0o600, 0o700]
    for command in (["rotate"], ["revoke", "primary"], ["bootstrap"]):
        assert "needs the role admin" in daemon.fails("secret", "key", *command)


def test_a_rotation_moves_every_store_and_retires_the_old_key(project):
    install = project.install
    assert "no rotation to finish" in install.fails("secret", "key", "rotate", "--resume")
    assert "is active already" in install.fails("secret", "key", "bootstrap")

    done = install.json("secret", "key", "rotate")
    (install.data.secrets / "keys/primary.key").unlink()
    install.kill("scheduler")

    assert re.fullmatch(r"k-\d{14}-[0-9a-f]{4}", done["key_id"])
    assert (done["resources_updated"], done["errors"]) == (1, [])
    assert states(install) == ["retired", "active"] and is_readable(project)
    assert history(install, "-n", 2) == ["rotate_completed", "rotate_started"]
    assert history(install, "--key-id", "primary") == [
        "rotate_started",
        "key_activated",
        "key_created",
    ]
    assert "is already retired" in install.fails("secret", "key", "revoke", "primary")
    record = install.json("audit", "get", done["request_id"], "-p", "_system")
    assert (record["action"], record["target_id"]) == ("secret_key.rotate", done["key_id"])


def test_a_revoked_key_opens_nothing_until_its_stores_are_moved(project):
    install = project.install
    assert is_readable(project)
    assert "protects secretstore/logins" in install.fails("secret", "key", "revoke", "primary")
    assert "key not found" in install.fails("secret", "key", "revoke", "absent")

    assert (
        "secretstore/logins" in install.json("secret", "key", "revoke", "primary", "-f")["message"]
    )
    install.kill("scheduler")

    readiness = install.cli("daemon", "status", "--wait-ready", "--timeout=0").stdout
    assert "keyring=not ready (there is no active secret key)" in readiness
    assert "secret key bootstrap" in apply(project, LOGINS).stderr
    assert "no active secret key" in install.fails("secret", "key", "rotate")
    assert project.run("true")["status"] == "completed"

    assert "rotate --resume" in install.json("secret", "key", "bootstrap")["message"]
    assert "is revoked" in install.fails("tool", "secret-rotate", "logins", "B", "--value", "b")
    assert install.json("secret", "key", "rotate", "--resume")["resources_updated"] == 1
    assert states(install) == ["revoked", "active"] and is_readable(project)


def test_a_missing_key_file_is_reported_and_a_rotation_waits_for_it(project):
    install = project.install
    file = install.data.secrets / "keys/primary.key"
    away = file.rename(install.home / "away")
    new = resource("SecretStore", "new", data={})
    assert "[secret_unreadable] cannot use key primary" in apply(project, new).stderr
    install.kill("scheduler")

    assert (
        "keyring=not ready" in install.cli("daemon", "status", "--wait-ready", "--timeout=0").stdout
    )
    assert history(install)[0] == "missing_key_diagnostic" and not file.exists()
    assert "cannot read secretstore/logins" in install.fails("secret", "key", "rotate")
    assert states(install) == ["decrypt_only", "active"]
    assert "is not finished" in install.fails("secret", "key", "rotate")

    away.rename(file)
    install.ok("secret", "key", "rotate", "--resume")

    assert states(install) == ["retired", "active"] and is_readable(project)
