import hashlib
import json
import sqlite3

from orchestrator_bus import Code
from orchestrator_bus.operations.resources import ApplyManifest
from orchestrator_bus.operations.secrets import SetSecret
from support.install import Install, resource
from support.resources import apply, refusal

STORES = """\
apiVersion: orchestrator.dev/v2
kind: EnvStore
metadata:
  name: settings
spec:
  data:
    CACHE_URL: "redis://cache.internal/2"
    VERBOSITY: "high"
---
apiVersion: orchestrator.dev/v2
kind: SecretStore
metadata:
  name: logins
spec:
  data:
    MODEL_KEY: "hunter2-first"
"""


def action(project, **data):
    done = apply(project, resource("SecretStore", "logins", data=data), flags=["-o", "json"])
    return json.loads(done.stdout)["changes"][0]["action"]


def test_secrets_are_shown_as_placeholders_and_those_cannot_be_applied(project, daemon):
    assert project.cli("apply", "-f", "-", stdin=STORES).returncode == 0

    def data(reference):
        return daemon.json("get", reference, "-p", project.name)["spec"]["data"]

    assert data("envstore/settings") == {
        "CACHE_URL": "redis://cache.internal/2",
        "VERBOSITY": "high",
    }
    assert data("secretstore/logins") == {"MODEL_KEY": "[ENCRYPTED]"}
    exported = project.cli("manifest", "export").stdout
    said = daemon.fails("apply", "-f", "-", stdin=exported)
    assert "[secret_value_placeholder_rejected] secretstore 'logins' spec.data.MODEL_KEY" in said


def test_the_same_values_are_unchanged_even_after_a_restart(own_project, database_flags):
    project = own_project(*database_flags)
    assert action(project, A="1", B="密") == "created"
    project.install.kill("scheduler")

    assert [action(project, **data) for data in ({"B": "密", "A": "1"}, {"A": "2", "B": "密"})] == [
        "unchanged",
        "updated",
    ]
    project.cli("delete", "secretstore/logins", "--force")
    assert action(project, A="2", B="密") == "created"


def test_no_file_of_the_daemon_holds_a_secret(own_project):
    project = own_project("--log-level=debug", "--uds-max-role=admin")
    install = project.install
    install.ok("apply", "-f", "-", stdin=STORES + "    hunter2_without_value:\nhunter2-stray: 1\n")
    install.fails("apply", "-f", "-", stdin=STORES + "    B: *hunter2-alias\n")
    install.ok("tool", "secret-rotate", "logins", "MODEL_KEY", "--value", "hunter2-second")
    install.ok("secret", "key", "rotate")
    assert len(install.json("audit", "list", "-p", "default")) == 4

    files = [
        install.home / "log",
        *filter(lambda each: each.is_file(), install.data.path.rglob("*")),
    ]

    assert any(b"MODEL_KEY" in file.read_bytes() for file in files), (
        "the search finds what is there"
    )
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []


def test_a_guess_at_a_secret_cannot_be_tested_by_a_reader(install, tmp_path):
    manifest = STORES.encode()
    requests = [
        ApplyManifest(manifest=manifest),
        SetSecret(secret_store="logins", key="PIN", value="1234"),
        ApplyManifest(manifest=manifest),
    ]

    def hashes(where):
        for each in requests:
            where.client.call(each)
        return {each["request_hash"] for each in where.json("audit", "list", "-p", "default")}

    (tmp_path / "theirs").mkdir()
    theirs = Install(tmp_path / "theirs")
    try:
        ours, guessed = hashes(install.start()), hashes(theirs.start())
    finally:
        theirs.stop()
    assert len(ours) == 2 and not ours & {*guessed, hashlib.sha256(manifest).hexdigest()}

    install.run("orchestratord", "control-plane", "set-local-role", "read-only")
    preview = install.json("apply", "--dry-run", "-f", "-", stdin=STORES)
    assert [each["action"] for each in preview["changes"]] == ["unchanged", "updated"]


def test_a_key_that_is_repeated_with_another_secret_is_a_conflict(project):
    project.apply(resource("SecretStore", "logins", data={}))
    first, second = (
        SetSecret(secret_store="logins", key="A", value=each, project=project.name) for each in "12"
    )

    assert project.call(first, idempotency_key="k") == project.call(first, idempotency_key="k")
    assert refusal(project.call, second, idempotency_key="k").code == Code.IDEMPOTENCY_CONFLICT


def test_ciphertext_that_is_moved_to_another_store_does_not_open(own_project):
    project = own_project()
    project.apply(
        *(resource("SecretStore", name, data={"A": name}) for name in ("logins", "other"))
    )
    with sqlite3.connect(project.install.data.databases / "scheduler.db") as database:
        database.execute(
            "UPDATE sealed_stores SET ciphertext = "
            "(SELECT ciphertext FROM sealed_stores WHERE store = 'other')"
        )
    project.install.kill("scheduler")

    (problem,) = project.install.json("secret", "key", "status")["problems"]
    assert "secretstore/logins (project: default): its stored data was changed" in problem
    newest = project.install.json("secret", "key", "history")["events"][0]
    assert newest["event_kind"] == "decrypt_failed"
    assert action(project, A="other") == "updated"


def test_secret_rotate_sets_one_value_and_keeps_the_others(project, daemon):
    def rotate(*args, **options):
        return project.cli("tool", "secret-rotate", *args, **options)

    assert "secretstore not found" in rotate("logins", "A", "--value", "x").stderr
    action(project, A="old", B="kept")

    assert "rotated key 'A'" in rotate("logins", "A", "--value", "-new").stdout
    assert "added key 'C'" in rotate("logins", "C", "--value", "-", stdin="piped\r\n").stdout
    record = daemon.json("audit", "list", "-p", project.name)[0]
    assert (record["action"], record["target_id"]) == ("resource.secret_store.apply", "logins")
    for key, value in (("A", ""), ("A", "[ENCRYPTED]"), ("hunter2!", "x"), ("A", "hunter2\udcff")):
        done = rotate("logins", key, "--value", value)
        assert done.returncode == 1 and "hunter2" not in done.stderr
    assert action(project, A="-new", B="kept", C="piped") == "unchanged"
    assert "needs the role admin" in daemon.fails(
        "tool", "secret-rotate", "logins", "A", "--value", "x", "-p", "_system"
    )
