import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.workspaces import RollBack, TakeCheckpoint
from orchestrator_worker import checkpoints
from support.repository import Repository

SPARED = ["docs/ticket", "./out/"]
ODD_NAMES = ["a b", "新", "x\ny", "cr\r", "*", "[a]", "-rf", ":(top)", '"q\\', "\udcff", " s "]


def take(repo, cycle=1, below="", with_tag=False):
    return checkpoints.take(
        TakeCheckpoint(
            work_dir=str(repo.path / below), spared=SPARED, task="t", cycle=cycle, with_tag=with_tag
        )
    )


def roll_back(repo, cycle=1, below=""):
    request = RollBack(work_dir=str(repo.path / below), spared=SPARED, task="t", cycle=cycle)
    return checkpoints.roll_back(request)


def saved(repo, ref):
    """The files of a snapshot, in the form of `Repository.files`."""
    listed = (each.split(None, 2) for each in repo.git("ls-tree", "-rz", ref).split("\0")[:-1])
    return {
        rest.partition("\t")[2]: (mode, repo.git("cat-file", "blob", rest.partition("\t")[0]))
        for mode, kind, rest in listed
        if kind == "blob"
    }


def holds(repo, ref, files):
    found = saved(repo, ref)
    return all(
        found.get(name) == (mode, text.removesuffix("\n")) for name, (mode, text) in files.items()
    )


def collect_garbage(repo):
    repo.git("reflog", "expire", "--expire=now", "HEAD", "main")
    repo.git("gc", "--quiet", "--prune=now")


def refuses(repo, words, **where):
    before = repo.state()
    with pytest.raises(OrchestratorError, match=words) as refusal:
        roll_back(repo, **where)
    assert (refusal.value.code, bool(refusal.value.remedy)) == (Code.GIT_FAILED, True)
    assert repo.state() == before


def conflict(repo, command="merge"):
    repo.git("switch", "-qc", "other")
    repo.commit({"a": "theirs\n"})
    repo.git("switch", "-q", "main")
    repo.commit({"a": "ours\n"})
    return lambda: repo.git(command, "other", check=False)


def test_a_checkpoint_changes_nothing_and_a_rollback_brings_all_of_it_back(repo):
    repo.write({"a": "stashed"})
    repo.git("stash")
    repo.write({"a": "staged", "new": "untracked", "later": "intended"})
    repo.git("add", "a")
    repo.git("add", "--intent-to-add", "later")
    repo.write({"a": "unstaged"} | dict.fromkeys(ODD_NAMES, "odd"))
    (repo.path / "b").unlink()
    before, stash = repo.state(), repo.git("stash", "list")

    assert take(repo) == {"ref": "refs/orchestrator/checkpoints/t/1", "tag": None}
    assert repo.state() == before
    committed = repo.commit({"b": "back", "deep/er/d": "d"} | dict.fromkeys(ODD_NAMES, "even"))
    repo.write({"a": "only staged"})
    repo.git("add", "a")
    repo.write({"a": "last", "loose": "loose"})
    replaced = repo.files()
    collect_garbage(repo)
    rescue = roll_back(repo)
    collect_garbage(repo)

    assert (repo.state(), repo.git("stash", "list")) == (before, stash)
    assert not (repo.path / "deep").exists()
    assert rescue == "refs/orchestrator/rescue/t/1"
    assert holds(repo, rescue, replaced)
    assert repo.git("rev-parse", f"{rescue}^") == committed
    assert repo.git("show", f"{rescue}^2:a") == "only staged"
    repo.git("fsck", "--strict")


def test_what_was_ignored_at_the_checkpoint_stays_though_the_rule_is_gone(repo):
    repo.write({".gitignore": ".env\nlib/\n*.log\n", ".env": "key", "lib/x": "x", "l/a.log": "a"})
    take(repo)
    repo.write({".gitignore": "", "l/new": "new", ".env": "newer key"})
    repo.git("add", ".env")

    roll_back(repo)

    assert [repo.read(name) for name in (".env", "lib/x", "l/a.log")] == ["newer key", "x", "a"]
    assert repo.status() == [" M .gitignore"]


def test_what_is_ignored_now_stays_unless_the_checkpoint_has_it(repo):
    repo.write({"notes": "old"})
    take(repo)
    repo.git("rm", "--cached", "a")
    repo.write({".gitignore": "a\nnotes\nbuild\n", "a": "mine", "notes": "new", "build/x": "x"})

    rescue = roll_back(repo)

    assert roll_back(repo) == rescue
    assert [repo.read(name) for name in ("a", "notes", "build/x")] == ["a\n", "old", "x"]
    assert holds(repo, rescue, {"a": ("100644", "mine"), "notes": ("100644", "new")})


def test_files_directories_and_links_may_change_places(repo, tmp_path):
    (repo.path / "link").symlink_to("nowhere")
    (repo.path / "empty").mkdir()
    (repo.path / "b").chmod(0o700)
    before = repo.state()
    take(repo)
    outside = tmp_path / "outside"
    shutil.move(repo.path / "src", outside)
    (outside / "c").write_text("not the workspace's")
    (repo.path / "src").symlink_to(outside)
    (repo.path / "a").unlink()
    (repo.path / "link").unlink()
    (repo.path / "b").chmod(0o644)
    repo.write({"a/deep/x.log": "ignored", "link": "a file", "empty/x": "x"})
    os.link(repo.path / "empty/x", repo.path / "empty/y")
    replaced = repo.files()

    rescue = roll_back(repo)

    assert repo.state() == before
    assert (repo.path / "b").stat().st_mode & 0o777 == 0o700
    assert (repo.path / "empty").is_dir()
    assert (outside / "c").read_text() == "not the workspace's"
    assert holds(repo, rescue, replaced)


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_edits_that_the_index_hides_are_restored_and_rescued(repo, flag):
    repo.git("update-index", flag, "a")
    repo.write({"a": "local"})
    before = repo.state()
    take(repo)
    repo.git("update-index", flag, "b")
    repo.write({"a": "hidden a", "b": "hidden b"})
    replaced = repo.files()

    rescue = roll_back(repo)

    assert repo.state() == before
    assert holds(repo, rescue, replaced)


@pytest.mark.parametrize(
    "setting",
    [("sparse-checkout", "set", "--sparse-index", "x"), ("update-index", "--split-index")],
)
def test_other_forms_of_the_index_are_restored(repo, setting):
    repo.git(*setting)
    before = repo.state()
    take(repo)
    repo.git("sparse-checkout", "disable")
    repo.commit({"a": "new", "src/c": "new"})

    roll_back(repo)

    assert repo.state() == before


def test_filters_and_line_endings_lose_no_byte(repo):
    repo.git("config", "core.autocrlf", "true")
    repo.git("config", "filter.strip.clean", "grep -v output")
    repo.commit({".gitattributes": "book filter=strip", "book": "code\noutput 1\n", "a": "a\r\n"})
    repo.write({"mixed": "1\r\n2\n"})
    before = repo.state()
    take(repo)
    repo.commit({"book": "code\noutput 22\n", "a": "a\n", "mixed": "1\n2\r\n3"})
    replaced = repo.files()

    rescue = roll_back(repo)

    assert repo.state() == before
    assert holds(repo, rescue, replaced)


def test_nothing_outside_the_workspace_or_in_a_spared_directory_is_touched(repo):
    repo.commit({"w [1]/x": "x", "w [1]/docs/ticket/t.md": "open", "w 1/x": "x"})
    take(repo, below="w [1]")
    spared = {"a": "new", "w 1/x": "new", "w [1]/docs/ticket/t.md": "closed", "w [1]/out/o": "o"}
    repo.commit(spared | {"w [1]/x": "new", "w [1]/out2": "new"})
    repo.write({"loose": "loose"})

    rescue = roll_back(repo, below="w [1]")

    assert repo.status() == [
        "M  a",
        'M  "w 1/x"',
        'M  "w [1]/docs/ticket/t.md"',
        'A  "w [1]/out/o"',
        "?? loose",
    ]
    assert repo.git("diff", "--name-only", f"{rescue}^", rescue) == ""


def test_a_directory_that_was_spared_through_a_link_stays_when_the_link_is_gone(repo):
    (repo.path / "out").symlink_to("src")
    take(repo)
    (repo.path / "out").unlink()
    repo.write({"src/c": "new"})

    roll_back(repo)

    assert repo.read("src/c") == "new"


def test_an_unborn_head_is_unborn_again(repo, tmp_path):
    repo = Repository.create(tmp_path / "new")
    repo.write({"a": "a"})
    before = repo.state()
    assert take(repo, with_tag=True)["tag"] is None
    committed = repo.commit({"b": "b"})

    rescue = roll_back(repo)

    assert repo.state() == before
    assert repo.git("rev-parse", f"{rescue}^") == committed


def test_a_detached_head_goes_back_in_a_linked_worktree(repo, tmp_path):
    repo.git("worktree", "add", "--detach", str(tmp_path / "line\nbreak"))
    linked = Repository(tmp_path / "line\nbreak")
    before = linked.state(), repo.state()
    take(linked)
    linked.commit({"a": "new"})

    roll_back(linked)

    assert (linked.state(), repo.state()) == before


@pytest.mark.parametrize("switch", ["--create=other", "--detach"])
def test_a_switched_branch_is_refused(repo, switch):
    take(repo)
    repo.git("switch", switch)
    repo.write({"a": "new"})

    refuses(repo, "switched from main")


def test_a_merge_that_began_since_is_undone(repo):
    merge = conflict(repo)
    before = repo.state()
    take(repo)
    merge()
    repo.write({"a": "half resolved"})
    theirs = repo.git("rev-parse", "other")
    repo.git("branch", "-D", "other")

    rescue = roll_back(repo)

    assert repo.state() == before
    assert not (repo.path / ".git/MERGE_HEAD").exists()
    assert repo.git("show", f"{rescue}:a") == "half resolved"
    assert theirs in repo.git("rev-list", rescue)


def test_a_merge_that_was_under_way_is_under_way_again(repo):
    conflict(repo)()
    before = repo.state()
    take(repo)
    repo.commit({"a": "badly resolved"})
    collect_garbage(repo)

    roll_back(repo)

    assert repo.state() == before
    assert repo.git("rev-parse", "MERGE_HEAD") == repo.git("rev-parse", "other")


def test_a_merge_is_not_undone_from_below_the_top(repo):
    merge = conflict(repo)
    take(repo, below="src")
    merge()

    refuses(repo, "a merge has begun", below="src")


def test_a_rebase_under_way_is_refused(repo):
    rebase = conflict(repo, "rebase")
    take(repo)
    rebase()

    refuses(repo, "a rebase is under way")
    with pytest.raises(OrchestratorError, match="a rebase is under way"):
        take(repo, 2)


def test_other_repositories_are_left_alone(repo, tmp_path):
    library = Repository.create(tmp_path / "library", {"l": "l"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.path), "module")
    head = repo.commit()
    Repository.create(repo.path / "old", {"o": "o"})
    take(repo)
    moved = Repository(repo.path / "module").commit({"l": "committed"})
    repo.git("commit", "-qam", "Move the module")
    Repository.create(repo.path / "new").write({"n": "n"})
    shutil.rmtree(repo.path / "old/.git")
    repo.write({"module/l": "edited"})
    files = repo.files()

    roll_back(repo)

    assert (repo.head(), repo.files()) == (head, files)
    assert Repository(repo.path / "module").head() == moved
    assert library.head() in repo.git("ls-files", "--stage", "module")


@pytest.mark.parametrize("make", [os.mkfifo, Repository.create, lambda a: os.makedirs(a / ".git")])
def test_what_is_in_the_way_and_cannot_be_rescued_is_refused(repo, make):
    take(repo)
    repo.git("rm", "a")
    repo.write({"b": "new"})
    make(repo.path / "a")

    refuses(repo, "in the way of a")


def test_tickets_in_the_way_are_refused(repo):
    repo.write({"docs": "a file"})
    take(repo)
    (repo.path / "docs").unlink()
    repo.write({"docs/ticket/t.md": "open"})

    refuses(repo, "in the way of docs")


def test_a_name_that_git_would_drop_from_the_rescue_is_refused(repo):
    take(repo)
    repo.write({"x/.GIT": "work"})

    refuses(repo, "cannot store")


@pytest.mark.parametrize("name", ["index", "refs/heads/main", "refs/orchestrator/rescue/t/1"])
def test_a_lock_of_another_git_is_respected(repo, name):
    take(repo)
    repo.commit({"a": "new"})
    repo.write({f".git/{name}.lock": ""})

    refuses(repo, f"{name}.lock")
    assert (repo.path / f".git/{name}.lock").exists()


def test_a_missing_checkpoint_or_object_is_refused(repo):
    refuses(repo, "has no checkpoint")
    repo.write({"lost": "lost"})
    take(repo)
    name = repo.git("hash-object", "lost")
    (repo.path / ".git/objects" / name[:2] / name[2:]).unlink()
    repo.commit({"a": "new", "lost": "new"})

    refuses(repo, "copy of lost is lost")


def test_a_file_that_is_saved_during_a_rollback_is_not_overwritten(repo, monkeypatch):
    take(repo)
    repo.write({"a": "rescued"})
    save = checkpoints.Recorder.save

    def save_while_someone_edits(*arguments):
        save(*arguments)
        repo.write({"a": "saved a moment later"})

    monkeypatch.setattr(checkpoints.Recorder, "save", save_while_someone_edits)

    with pytest.raises(OrchestratorError, match="changed during the rollback"):
        roll_back(repo)
    assert repo.read("a") == "saved a moment later"


def test_no_hook_or_signature_is_used_and_no_identity_is_needed(repo):
    head = repo.head()
    trace = repo.forbid_hooks_and_signing()
    repo.git("config", "user.useConfigOnly", "true")

    assert take(repo, with_tag=True)["tag"] == "checkpoint/t/1"
    repo.git("-c", "core.hooksPath=none", "commit", "--no-gpg-sign", "--allow-empty", "-m", "x")
    repo.write({"a": "new"})
    roll_back(repo)

    assert not trace.exists()
    assert repo.head() == repo.git("rev-parse", "checkpoint/t/1") == head


def test_a_cycle_that_comes_again_keeps_its_earlier_snapshot(repo):
    repo.write({"a": "first"})
    ref = take(repo)["ref"]
    first = repo.git("rev-parse", ref)
    assert repo.git("rev-parse", take(repo)["ref"]) == first
    repo.write({"a": "second"})
    take(repo)
    repo.write({"a": "third"})
    collect_garbage(repo)

    roll_back(repo)

    assert repo.read("a") == "second"
    assert first in repo.git("rev-list", ref)


def test_repeats_share_a_rescue_and_new_work_gets_its_own(repo):
    take(repo)
    repo.commit({"a": "first"})
    with ThreadPoolExecutor() as pool:
        (first,) = set(pool.map(lambda _: roll_back(repo), range(3)))
    repo.write({"a": "second"})

    second = roll_back(repo)

    assert [repo.git("show", f"{ref}:a") for ref in (first, second)] == ["first", "second"]


def test_a_rollback_that_was_killed_half_way_is_finished_by_its_repeat(repo):
    before = repo.state()
    take(repo)
    repo.commit({"a": "new a", "b": "new b", "d": "d"})
    replaced = repo.files()
    dying = f"""
import os, shutil
from orchestrator_worker.checkpoints import RollBack, roll_back
shutil.move = lambda *paths: (os.rename(*paths), os._exit(9))
roll_back(RollBack(work_dir={str(repo.path)!r}, spared={SPARED}, task="t", cycle=1))
"""
    assert subprocess.run([sys.executable, "-c", dying]).returncode == 9

    rescue = roll_back(repo)

    assert repo.state() == before
    assert holds(repo, rescue, replaced)


def test_a_workspace_that_git_does_not_see_has_no_checkpoint(repo, tmp_path):
    repo.write({"ignored.log/x": "x"})

    with pytest.raises(OrchestratorError, match="ignores the workspace"):
        take(repo, below="ignored.log")
    with pytest.raises(OrchestratorError, match="not a git repository"):
        take(Repository(tmp_path))


def change_at_random(repo, chance, steps):
    names = ["a", "b", "src", "x.log", "out", *chance.sample(ODD_NAMES, 2)]
    for _ in range(steps):
        name = "/".join(chance.choices(names, k=chance.choice([1, 1, 2])))
        path, literal = repo.path / name, f":(literal){name}"
        tracked = chance.choice(repo.git("ls-files", "-z").split("\0"))
        action = chance.choice(["write"] * 5 + ["link", "remove", "run", "ignore"] + ["git"] * 5)
        if action == "ignore":
            rules = chance.sample(["a", "b", "src/", "*.log", "!a", "/*/b"], 2)
            repo.write({".gitignore": "\n".join(rules)})
        elif action == "git":
            commands = [
                ("add", "--all"),
                ("add", "--force", literal),
                ("add", "--intent-to-add", literal),
                ("commit", "-m", "Work"),
                ("commit", "-am", "Work"),
                ("commit", "--amend", "-m", "Again"),
                ("rm", "--cached", "-f", f":(literal){tracked}"),
                ("update-index", "--assume-unchanged", "--", tracked),
                ("update-index", "--skip-worktree", "--", tracked),
            ]
            repo.git(*chance.choice(commands), check=False)
        else:
            if path.parent.is_symlink() or path.parent.is_file():
                path.parent.unlink()
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            path.parent.mkdir(exist_ok=True)
            path.unlink(missing_ok=True)
            if action == "link":
                path.symlink_to("nowhere" if name == "out" else chance.choice(names))
            elif action != "remove":
                path.write_text(f"{chance.random()}\r\n")
                path.chmod(0o755 if action == "run" else 0o644)


@pytest.mark.parametrize("seed", range(25))
def test_any_changes_are_undone_and_none_is_lost(repo, seed):
    def listed(*options):
        return set(repo.git("ls-files", "-z", *options).split("\0")[:-1])

    def is_spared(name):
        return name.partition("/")[0] == "out"

    def index(spared):
        entries = listed("--stage", "-v")
        return {each for each in entries if is_spared(each.partition("\t")[2]) == spared}

    chance, visible = random.Random(seed), ("--cached", "--others", "--exclude-standard")
    change_at_random(repo, chance, 15)
    head, entries, files, seen = repo.head(), index(False), repo.files(), listed(*visible)
    paths = (each.relative_to(repo.path) for each in repo.path.glob("**/*"))
    asked = "".join(f"./{each}\0" for each in paths if each.parts[0] != ".git")
    ignored = repo.git("check-ignore", "-z", "--no-index", "--stdin", stdin=asked, check=False)
    wanted = {name: files[name] for name in seen & files.keys() if not is_spared(name)}
    take(repo)
    change_at_random(repo, chance, 20)
    late_head, late_spared, late = repo.head(), index(True), repo.files()
    late_seen = listed(*visible)
    late_objects = {each.split()[1] for each in listed("--stage")}

    rescue = roll_back(repo)
    collect_garbage(repo)

    now = repo.files()
    assert (repo.head(), index(False), index(True)) == (head, entries, late_spared)
    assert wanted.items() <= now.items()
    for name in now.keys() - wanted.keys():
        assert now[name] == late[name]
        was_ignored = {f"./{name}", f"./{os.path.dirname(name)}"} & set(ignored.split("\0"))
        assert is_spared(name) or name not in late_seen or was_ignored
    replaced = {name: file for name, file in late.items() if now.get(name) != file}
    assert holds(repo, rescue, replaced)
    assert not any(map(is_spared, replaced))
    reachable = {
        line.split(" ")[0] for line in repo.git("rev-list", "--objects", rescue).split("\n")
    }
    assert {late_head, *late_objects} - {repo.git("hash-object", "--stdin")} <= reachable
    assert (roll_back(repo), repo.files()) == (rescue, now)
