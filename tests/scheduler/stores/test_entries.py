"""One suite for every provider."""

import json
import sys
import time
import uuid

import pytest

from orchestrator_bus import Code
from orchestrator_bus.operations.stores import (
    MAX_VALUE_BYTES,
    DeleteEntry,
    GetEntry,
    ListEntries,
    PruneStore,
    PutEntry,
)
from support.install import Install, Project, resource, wait_for
from support.resources import refusal

BACKEND = """
import json, os, sqlite3, sys, time
given = os.environ
db = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=60)
db.execute("create table if not exists t (store, key, value, at, primary key (store, key))")
names = {**given, "s": given["PROJECT_ID"] + "/" + given["STORE_NAME"], "now": time.time()}
def run(sql, **more):
    return db.execute(sql, names | more).fetchall()
newest = "from t where store = :s order by at desc limit"
match sys.argv[2]:
    case "get":
        for (value,) in run("select value from t where store = :s and key = :KEY"):
            print(value)
    case "put":
        run("replace into t values (:s, :KEY, :v, :now)", v=open(sys.argv[3], newline="").read())
    case "delete":
        run("delete from t where store = :s and key = :KEY")
    case "list":
        rows = run(f"select key, value, at {newest} :LIMIT offset :OFFSET")
        print(json.dumps([dict(zip(("key", "value", "updated_at"), row)) for row in rows]))
    case "prune":
        if "TTL_SECONDS" in given:
            run("delete from t where store = :s and at < :now - :TTL_SECONDS")
        if "MAX_ENTRIES" in given:
            run(f"delete from t where store = :s and key not in (select key {newest} :MAX_ENTRIES)")
"""


@pytest.fixture(scope="module", params=["local", "local on postgres", "file", "script"])
def served(request, tmp_path_factory):
    install = Install(tmp_path_factory.mktemp("stores"))
    provider, _, database = request.param.partition(" on ")
    url = database and request.getfixturevalue("postgres").new_database()
    install.start("--uds-max-role=admin", "--slots=2", *[f"--database-url={url}"] * bool(url))
    (install.home / "backend.py").write_text(BACKEND)
    script = f"{sys.executable} -S {install.home}/backend.py {install.home}/backend.db"
    commands = {verb: f"{script} {verb}" for verb in ("get", "put", "delete", "list", "prune")}
    commands["put"] += ' "$VALUE_FILE"'
    declared = resource("StoreBackendProvider", "script", commands=commands)
    install.ok("apply", "-f", "-", stdin=json.dumps(declared))
    yield install, provider
    install.stop()
    assert "Traceback" not in install.log


class Notes(Project):
    """A project with the store `notes`."""

    def __init__(self, served, path, name=None):
        super().__init__(served[0], name or f"p{uuid.uuid4().hex[:8]}", path)
        self.provider = served[1]
        self.where = {"store": "notes", "project": self.name}
        self.declare()

    def declare(self, **spec):
        self.apply(resource("WorkflowStore", "notes", provider=self.provider, **spec))

    def put(self, key, value="v"):
        self.call(PutEntry(key=key, value=value, **self.where))

    def get(self, key):
        return self.call(GetEntry(key=key, **self.where))["value"]

    def keys(self, *flags):
        found = self.install.json("store", "ls", "notes", "-p", self.name, *flags)
        return [each["key"] for each in found]


@pytest.fixture
def notes(served, tmp_path):
    return Notes(served, tmp_path / "work")


def test_put_get_list_and_delete(notes):
    def store(*args):
        done = notes.cli("store", *args)
        return done.returncode, done.stdout + done.stderr

    assert store("get", "notes", "mood") == (1, "key 'mood' not found\n")
    assert store("put", "notes", "mood", "calm") == (0, "stored key 'mood' in 'notes'\n")
    assert store("put", "notes", "mood", "- busy, then tired", "--task-id", "t1")[0] == 0
    assert store("get", "notes", "mood") == (0, "- busy, then tired\n")
    assert store("list", "notes")[1].splitlines()[1].endswith("  - busy, then tired")
    for _ in range(2):
        assert store("delete", "notes", "mood") == (0, "deleted key 'mood' from 'notes'\n")
    assert notes.keys() == []
    actions = [e["action"] for e in notes.install.json("audit", "list", "-p", notes.name)[:4]]
    assert actions == ["store.delete"] * 2 + ["store.put"] * 2


def test_keys_and_values_stay_text(notes):
    keys = ["../../up", "/a/b", ".", "A", "a", "$(touch x) 'q' \"d\"", "键\n" * 128]
    for key in keys:
        notes.put(key, f" {key}\0\r\n\x1b[31m\n")

    assert [notes.get(key) for key in keys] == [f" {key}\0\r\n\x1b[31m\n" for key in keys]
    assert notes.keys() == keys[::-1]
    assert notes.keys("--limit", 2, "--offset", 1) == [keys[-2], keys[-3]]
    assert notes.cli("store", "get", "notes", "a", text=False).stdout == b" a\0\r\n\x1b[31m\n\n"
    for key in ("", "键" * 171):
        assert refusal(notes.put, key).code == Code.INVALID_ARGUMENT
    assert refusal(notes.call, GetEntry(store="..", key="a")).code == Code.INVALID_ARGUMENT


def test_the_largest_values_come_from_stdin_and_are_listed_page_by_page(notes):
    large = "x" * MAX_VALUE_BYTES
    assert notes.cli("store", "put", "notes", "0", "-", stdin=large).returncode == 0
    for key in "1234":
        notes.put(key, large)

    pages = notes.install.client.stream(ListEntries(limit=7, **notes.where))

    assert [(e["key"], e["value"] == large) for page in pages for e in page["entries"]] == [
        (key, True) for key in "43210"
    ]
    assert len(notes.cli("store", "get", "notes", "0").stdout) == MAX_VALUE_BYTES + 1
    assert "at most 8 MiB" in notes.cli("store", "put", "notes", "0", "-", stdin=large + "x").stderr
    assert refusal(notes.put, "0", large + "x").code == Code.RESOURCE_EXHAUSTED


def test_prune_keeps_the_newest_and_drops_the_expired(notes):
    for key in "abcd":
        notes.put(key)
    notes.put("a")
    assert notes.cli("store", "prune", "notes").stdout == "pruned store 'notes'\n"
    assert len(notes.keys()) == 4

    notes.declare(retention={"max_entries": 2, "ttl_days": 30})
    notes.call(PruneStore(**notes.where))
    assert notes.keys() == ["a", "d"]

    notes.declare(retention={"ttl_seconds": 3})
    expired = time.time() + 3
    wait_for(lambda: time.time() > expired)
    notes.put("e")
    notes.call(PruneStore(**notes.where))
    assert notes.keys() == ["e"]


def test_a_schema_guards_values(notes):
    notes.declare(schema={"type": "object", "properties": {"value": {"type": "string"}}})
    notes.put("a", "some words")

    said = notes.cli("store", "put", "notes", "a", '{"value": 5}').stderr

    assert "[schema_violation]" in said and "$.value: 5 is not of type 'string'" in said
    assert notes.get("a") == "some words"


def test_steps_pass_a_value_on_with_no_set_up(notes):
    done = notes.run(
        """VERDICT="$(echo '{"score":0.8}')" &&
        orchestrator store put notes verdict "$VERDICT" --project {project_id}""",
        """SEEN="$(orchestrator store get notes verdict --project {project_id} 2>/dev/null || true)"
        echo "earlier: $SEEN"; orchestrator store get notes verdict
        orchestrator store put notes verdict x --project default || echo refused""",
    )

    assert done["stdout"].decode().splitlines()[1:] == [
        'earlier: {"score":0.8}',
        '{"score":0.8}',
        "refused",
    ]


def test_steps_that_fill_every_slot_can_use_a_store(notes):
    paths = notes.items(2)
    both = "touch {rel_path}.in; until [ $(ls items/*.in | wc -l) = 2 ]; do sleep 0.02; done"
    command = both + "; orchestrator store put notes {rel_path} done"
    notes.workflow({"id": "a", "scope": "item", "command": command}, max_parallel=2)

    assert notes.wait(notes.create())["status"] == "completed"
    assert sorted(notes.keys()) == paths


def test_entries_belong_to_their_project_and_go_with_it(notes, served, tmp_path):
    other = Notes(served, tmp_path / "other")
    for each in (notes, other):
        each.put("k", each.name)
    notes.put("gone")
    notes.call(DeleteEntry(key="gone", **notes.where))
    notes.install.kill("scheduler")
    assert notes.get("k") == notes.name

    notes.install.ok("delete", f"project/{notes.name}", "--force")

    assert not (notes.install.data.stores / notes.name).exists()
    assert Notes(served, notes.path, notes.name).keys() == []
    assert other.get("k") == other.name
