"""What is particular to each provider."""

import uuid

import pytest

from orchestrator_bus import Code
from orchestrator_bus.operations.stores import GetEntry, ListEntries, PruneStore, PutEntry
from support.install import resource, until, wait_for
from support.resources import problems, refusal


def provider(name="mine", **commands):
    verbs = dict.fromkeys(("get", "put", "delete", "list"), "true")
    return resource("StoreBackendProvider", name, commands=verbs | commands)


@pytest.fixture
def admin(own_project):
    return own_project("--uds-max-role=admin")


def use(project, retention=None, **commands):
    in_place = {verb: f"cd {project.path}; {each}" for verb, each in commands.items()}
    store = resource("WorkflowStore", "s", backend="mine", retention=retention)
    project.apply(store, provider(**in_place))


def test_an_undeclared_store_is_local_and_its_first_entry_makes_its_project(daemon):
    name = f"p{uuid.uuid4().hex[:8]}"
    assert daemon.json("store", "list", "scratch", "-p", name) == []

    daemon.ok("store", "put", "-p", name, "scratch", "empty", "")

    assert daemon.ok("store", "get", "scratch", "empty", "-p", name) == "\n"
    assert name in daemon.json("get", "projects")
    assert "needs the role admin" in daemon.fails("store", "put", "s", "k", "v", "-p", "_system")


def test_bad_declarations(project):
    def store(**spec):
        return resource("WorkflowStore", "s", **spec)

    assert problems(project, store(backend="absent")) == [("unknown_reference", "spec.backend")]
    assert problems(project, store(schema={"type": 1})) == [("invalid_value", "spec.schema.type")]
    assert refusal(project.apply, provider()).code == Code.AUTHORIZATION_DENIED


def test_a_base_path_loses_only_our_own_files_with_its_project(project, daemon):
    project.apply(resource("WorkflowStore", "s", provider="file", base_path="kept"))
    project.cli("store", "put", "s", "../../k", "v")
    directory = project.path / "kept" / project.name / "s"
    (entry,) = [each for each in (project.path / "kept").rglob("*") if each.is_file()]
    assert entry.parent == directory
    (directory / "theirs.txt").touch()

    entry.write_text("damaged")
    assert "is not a store entry" in project.cli("store", "list", "s").stderr
    daemon.ok("delete", f"project/{project.name}", "--force")

    assert [each.name for each in directory.iterdir()] == ["theirs.txt"]


def test_a_base_path_that_cannot_be_written_says_so(project):
    (project.path / "file").touch()
    project.apply(resource("WorkflowStore", "s", provider="file", base_path="file"))

    assert "[store_provider_failed] cannot use" in project.cli("store", "put", "s", "k", "v").stderr


def test_commands_get_their_inputs_as_variables(admin):
    use(
        admin,
        {"max_entries": 5, "ttl_seconds": 90_000},
        put='echo "$PROJECT_ID $STORE_NAME $KEY $VALUE $TASK_ID $ONLY_THE_DAEMON_HAS" >> seen',
        prune='echo "$MAX_ENTRIES $TTL_DAYS" >> seen',
        list='echo "[{\\"key\\": \\"$LIMIT $OFFSET\\", \\"value\\": {\\"n\\": 1}}]"',
    )

    task = admin.run("orchestrator store put s k '`v`'")["task"]["id"]
    admin.call(PruneStore(store="s"))

    assert admin.lines("seen") == [f"default s k `v` {task} ", "5 2"]
    assert admin.install.json("store", "list", "s", "-l", 7, "--offset", 3) == [
        {"key": "7 3", "value": '{"n": 1}', "updated_at": None}
    ]
    for value in ("x" * 200_000, "\0"):
        assert (
            "$VALUE_FILE" in refusal(admin.call, PutEntry(store="s", key="k", value=value)).remedy
        )
    assert len(admin.lines("seen")) == 2


def test_a_command_that_misbehaves_fails_the_operation(admin):
    admin.apply(resource("SecretStore", "logins", data={"A": "hunter2"}))
    use(
        admin,
        {"ttl_days": 1},
        put="echo no login with hunter2 >&2; exit 7",
        get="yes",
        list="echo 5",
    )

    for request, said in [
        (PutEntry(store="s", key="k", value="v"), "exited with 7: no login with [REDACTED]"),
        (GetEntry(store="s", key="k"), "printed more than 8 MiB"),
        (ListEntries(store="s"), "printed no JSON array"),
        (PruneStore(store="s"), "is missing"),
    ]:
        error = refusal(admin.call, request)
        assert error.code == Code.STORE_PROVIDER_FAILED and said in error.message


def test_a_store_whose_provider_is_deleted_fails_and_does_not_turn_local(admin):
    use(admin)
    assert problems(admin, provider("local")) == [("invalid_value", "metadata.name")]
    assert problems(admin, resource("StoreBackendProvider", "mine", builtin=True)) == [
        ("invalid_value", "spec.builtin")
    ]

    warned = admin.install.cli("delete", "storebackendprovider/mine", "--force").stderr

    assert "Warning: [unknown_reference] stored workflowstore 's'" in warned
    assert "no longer exists" in admin.install.fails("store", "put", "s", "k", "v")


def test_a_put_whose_answer_is_lost_fails_and_does_not_run_twice(admin):
    use(admin, put=f"echo put >> ledger; {until('go')}")
    putting = admin.install.spawn("orchestrator", "store", "put", "s", "k", "v")
    wait_for(lambda: admin.lines("ledger"))

    admin.install.kill("broker")
    (admin.path / "go").touch()

    assert putting.wait(60) == 1
    admin.install.ready()
    assert admin.lines("ledger") == ["put"]
    records = admin.install.json("audit", "list", "-p", "default", "--action", "store.put")
    assert [each["status"] for each in records] == ["failed"]
