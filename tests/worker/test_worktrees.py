import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.workspaces import (
    CommitWorktree,
    FastForward,
    PrepareWorktree,
    RemoveWorktrees,
    RequireClean,
)
from orchestrator_worker import worktrees
from support.install import wait_for
from support.repository import Repository

ARTIFACTS = ".orchestrator/artifacts"


def preparing(repo, item="1", below="", prefix="item"):
    return PrepareWorktree(
        work_dir=str(repo.path / below),
        artifacts_dir=ARTIFACTS,
        task="t",
        item=item,
        branch=f"{prefix}/t/{item}",
    )


def prepare(repo, item="1", **options):
    worktree = worktrees.prepare(preparing(repo, item, **options))
    return worktree, Repository(worktree.path)


def commit(worktree):
    worktrees.commit(CommitWorktree(worktree=worktree, message="# Work of 新"))


def removing(repo, *unwanted):
    return RemoveWorktrees(
        work_dir=str(repo.path),
        artifacts_dir=ARTIFACTS,
        task="t",
        branch_prefix="item",
        unwanted=list(unwanted),
    )


def fast_forward(repo):
    worktrees.fast_forward(FastForward(work_dir=str(repo.path), branch="item/t/1"))


def require_clean(path):
    worktrees.require_clean(RequireClean(work_dir=str(path), spared=["tickets", ARTIFACTS]))


def in_another_process(call):
    imports = (
        "import os, shutil; from orchestrator_bus.operations.workspaces import *;"
        "from orchestrator_worker.worktrees import *"
    )
    return subprocess.Popen([sys.executable, "-c", f"{imports}\n{call}"], start_new_session=True)


def kill_in_filter(repo, kind, call):
    """Kill a worker and its git, while that is at the file `b`."""
    started = repo.path / ".git/filtering"
    repo.write({".git/info/attributes": "b filter=stuck"})
    repo.git("config", f"filter.stuck.{kind}", f"touch '{started}'; sleep 100")
    worker = in_another_process(call)
    wait_for(started.exists)
    os.killpg(worker.pid, signal.SIGKILL)
    worker.wait()
    repo.write({".git/info/attributes": ""})


def test_a_clean_workspace_may_have_tickets_and_ignored_files(repo, tmp_path):
    repo.commit({"src/tickets/old.md": "open"})
    repo.write({"src/tickets/old.md": "closed", "src/tickets/new.md": "open", "x.log": ""})
    require_clean(repo.path / "src")
    repo.git("config", "status.showUntrackedFiles", "no")
    repo.write({"新\udcff": ""})

    for path, words in [
        (repo.path / "src", r"uncommitted changes: 新\\xff"),
        (Repository.create(tmp_path / "new").path, "has no commit"),
        (tmp_path, "not a git repository"),
    ]:
        with pytest.raises(OrchestratorError, match=words) as refusal:
            require_clean(path)
        assert refusal.value.code == Code.WORKSPACE_NOT_CLEAN


def test_an_item_s_work_reaches_the_workspace_with_no_hook_signature_or_identity(repo):
    trace = repo.forbid_hooks_and_signing()
    worktree, item = prepare(repo)
    assert item.path == repo.path / ARTIFACTS / "worktrees/t/1"
    assert worktree.base == repo.head()
    item.write({"a": "new", "-新 x": "added"})
    (item.path / "b").unlink()

    for _ in range(2):
        commit(worktree)
        fast_forward(repo)
    for _ in range(2):
        worktrees.remove(removing(repo))

    assert not trace.exists()
    assert repo.git("log", "--format=%an: %s", f"{worktree.base}..") == (
        "Agent Orchestrator: # Work of 新"
    )
    assert (repo.read("-新 x"), repo.status(), repo.branches()) == ("added", [], ["main"])
    assert not item.path.parent.exists()
    assert repo.git("for-each-ref", "refs/orchestrator") == ""


def test_a_commit_has_the_user_s_identity_if_there_is_one(repo):
    repo.git("config", "user.name", "Owner")
    repo.git("config", "user.email", "owner@example.invalid")
    worktree, item = prepare(repo)
    item.write({"a": "new"})

    commit(worktree)

    assert item.git("log", "-1", "--format=%an") == "Owner"


@pytest.mark.parametrize("below", ["src", "untracked"])
def test_a_workspace_below_the_top_is_as_far_below_in_the_worktree(repo, below):
    (repo.path / below).mkdir(exist_ok=True)
    worktree, item = prepare(repo, below=below)
    item.write({"x": "x"})

    commit(worktree)

    assert item.path == repo.path / below / ARTIFACTS / "worktrees/t/1" / below
    assert repo.git("show", f"item/t/1:{below}/x") == "x"


def test_worktrees_stay_out_of_git_s_view_in_a_directory_of_the_user_s(repo):
    repo.commit({f"{ARTIFACTS}/mine": "mine"})

    prepare(repo)

    assert repo.status() == []
    assert not (repo.path / ARTIFACTS / ".gitignore").exists()


def test_a_repeat_keeps_the_work_and_the_base_also_when_the_directory_was_deleted(repo):
    worktree, item = prepare(repo)
    item.commit({"a": "committed"})
    item.write({"b": "uncommitted"})
    repo.commit({"src/c": "later"})

    assert (prepare(repo)[0], item.read("b")) == (worktree, "uncommitted")
    repo.git("clean", "-xffd")
    assert (prepare(repo)[0], item.read("a")) == (worktree, "committed")


def test_a_branch_that_is_there_is_used_as_it_is(repo):
    base = repo.head()
    repo.git("switch", "-c", "item/t/1")
    repo.commit({"a": "earlier work"})
    repo.git("switch", "main")

    worktree, item = prepare(repo)

    assert (worktree.base, item.read("a")) == (base, "earlier work")


def test_bad_names_and_other_files_in_the_way_are_refused(repo):
    repo.write({f"{ARTIFACTS}/worktrees/t/1/mine": "mine"})

    for options, words in [
        ({}, "is not a worktree"),
        ({"item": "2", "prefix": "a b"}, "cannot name a branch"),
        ({"item": "2", "prefix": "-f"}, "cannot name a branch"),
        ({"item": "a/b"}, "cannot name a worktree"),
    ]:
        with pytest.raises(OrchestratorError, match=words):
            prepare(repo, **options)
    with pytest.raises(OrchestratorError, match="had to stay"):
        worktrees.remove(removing(repo))
    assert repo.read(f"{ARTIFACTS}/worktrees/t/1/mine") == "mine"


def test_many_threads_and_processes_may_prepare_the_same_worktrees(repo):
    requests = [preparing(repo, str(number)) for number in range(8)]
    others = [in_another_process(f"list(map(prepare, {requests[::way]}))") for way in (1, -1)]
    wait_for((repo.path / ARTIFACTS).exists)
    with ThreadPoolExecutor(16) as pool:
        made = list(pool.map(worktrees.prepare, requests * 2))

    assert [other.wait() for other in others] == [0, 0]
    assert made[:8] == made[8:]
    for worktree in made[:8]:
        assert Repository(worktree.path).state()[:2] == (
            f"refs/heads/{worktree.branch}",
            repo.head(),
        )
        assert Repository(worktree.path).status() == []


@pytest.mark.parametrize("is_repeated", [True, False])
def test_a_checkout_that_was_killed_is_not_taken_for_work(repo, is_repeated):
    kill_in_filter(repo, "smudge", f"prepare({preparing(repo)})")

    if is_repeated:
        item = prepare(repo)[1]
        assert (item.read("b"), item.status()) == ("b\n", [])
    worktrees.remove(removing(repo))

    assert repo.branches() == ["main"]
    assert len(repo.git("worktree", "list").splitlines()) == 1


def test_a_commit_that_was_killed_can_be_repeated(repo):
    worktree, item = prepare(repo)
    item.write({"b": "a longer text"})
    kill_in_filter(repo, "clean", f"commit({CommitWorktree(worktree=worktree, message='m')})")

    commit(worktree)

    assert repo.git("show", "item/t/1:b") == "a longer text"


def test_a_removal_that_was_killed_commits_no_deletions(repo):
    item = prepare(repo)[1]
    item.write({"a": "work"})
    dying = f"shutil.rmtree = lambda _: (os.unlink({str(item.path / 'a')!r}), os._exit(9))"
    assert in_another_process(f"{dying}; remove({removing(repo)})").wait() == 9

    worktrees.remove(removing(repo))

    assert (repo.git("show", "item/t/1:a"), item.path.exists()) == ("work", False)


def test_a_broken_worktree_never_leads_to_a_commit_in_the_workspace(repo):
    worktree, item = prepare(repo)
    item.write({"a": "work"})
    (item.path / ".git").unlink()
    repo.write({"a": "the user's edit"})
    before = repo.state()[:-1]

    commit(worktree)
    assert item.git("show", "HEAD:a") == "work"
    shutil.rmtree(item.path)
    with pytest.raises(OrchestratorError, match="no longer the worktree"):
        commit(worktree)
    assert repo.state()[:-1] == before


@pytest.mark.parametrize("switch", ["--create=mine", "--detach"])
def test_the_item_s_branch_gets_work_that_was_done_off_it(repo, switch):
    worktree, item = prepare(repo)
    item.git("switch", switch)
    item.commit({"a": "committed"})
    item.git("update-index", "--assume-unchanged", "a")
    item.git("update-index", "--skip-worktree", "b")
    item.write({"a": "hidden", "b": "hidden"})

    commit(worktree)

    assert repo.git("show", "item/t/1^:a", "item/t/1:a", "item/t/1:b") == "committedhiddenhidden"


def test_removal_keeps_every_branch_that_is_neither_merged_nor_unwanted(repo, tmp_path):
    repo.git("branch", "item/t2/1")
    repo.git("worktree", "add", "-b", "item/t/mine", str(tmp_path / "unmounted"))
    shutil.rmtree(tmp_path / "unmounted")
    for name in ("kept", "loser", "deleted"):
        prepare(repo, name)[1].write({"a": name})
    prepare(repo, "idle")
    shutil.rmtree(repo.path / ARTIFACTS / "worktrees/t/deleted")

    worktrees.remove(removing(repo, "item/t/loser", "item/t2/1", "main"))

    assert repo.branches() == ["item/t/kept", "item/t/mine", "item/t2/1", "main"]
    assert repo.git("show", "item/t/kept:a") == "kept"
    assert len(repo.git("worktree", "list").splitlines()) == 2


def leave_a_conflict(item):
    item.write({"b": "stashed"})
    item.git("stash")
    item.commit({"b": "committed"})
    item.git("stash", "pop", check=False)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda item: Repository.create(item.path / "inner", {"x": "x"}), "inner is a repository"),
        (lambda item: Repository.create(item.path / "inner"), "does not have a commit"),
        (lambda item: item.git("switch", "--detach", "HEAD^"), "lacks the work"),
        (lambda item: item.git("worktree", "lock", "."), "is locked"),
        (leave_a_conflict, "unresolved conflict"),
    ],
)
def test_a_worktree_stays_if_its_branch_cannot_hold_its_work(repo, spoil, words):
    item, other = prepare(repo)[1], prepare(repo, "2")[1]
    item.commit({"a": "work"})
    spoil(item)
    files = item.files()

    with pytest.raises(OrchestratorError, match=words):
        worktrees.remove(removing(repo))

    assert (item.files(), other.path.exists()) == (files, False)
    assert repo.branches() == ["item/t/1", "main"]


def test_there_is_nothing_to_remove_outside_a_repository(tmp_path):
    worktrees.remove(removing(Repository(tmp_path)))

    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "hinder",
    [
        lambda repo: repo.commit({"b": "diverged"}),
        lambda repo: repo.write({"a": "edited"}),
        lambda repo: repo.write({"new": "untracked"}),
        lambda repo: repo.write({"x.log": "ignored"}),
        lambda repo: repo.write({".git/index.lock": ""}),
        lambda repo: repo.write({".git/refs/heads/main.lock": ""}),
    ],
)
def test_a_fast_forward_that_cannot_be_made_changes_nothing(repo, hinder):
    repo.git("config", "merge.autoStash", "true")
    prepare(repo)[1].commit({".gitignore": "", "a": "won", "new": "won", "x.log": "won"})
    hinder(repo)
    before = repo.state()

    with pytest.raises(OrchestratorError) as refusal:
        fast_forward(repo)

    assert refusal.value.code == Code.GIT_FAILED
    assert (repo.state(), repo.git("stash", "list")) == (before, "")
