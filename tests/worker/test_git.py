import asyncio
import os
import threading

import pytest

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_worker import diffs, git
from support.repository import Repository


def fingerprint(repo, below=""):
    return git.fingerprint(str(repo.path / below), ["tickets"])


def relink(repo):
    (repo.path / "link").unlink()
    (repo.path / "link").symlink_to("b")


CHANGES = {
    "edit": lambda repo: repo.write({"b": "B\n"}),
    "edit again": lambda repo: repo.write({"a": "EDITED"}),
    "edit untracked": lambda repo: repo.write({"new dir/新\n": "NEW"}),
    "edit large": lambda repo: repo.write({"large": "y" * 2**21}),
    "edit nested": lambda repo: repo.write({"nested/n": "N"}),
    "add": lambda repo: repo.write({"\udcff": ""}),
    "remove": lambda repo: (repo.path / "src/c").unlink(),
    "chmod untracked": lambda repo: (repo.path / "new dir/新\n").chmod(0o755),
    "relink": relink,
    "stage": lambda repo: repo.git("add", "a"),
    "commit": lambda repo: repo.git("commit", "--allow-empty", "-m", "Nothing"),
    "switch": lambda repo: repo.git("switch", "-c", "other"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_fingerprint_shows_each_kind_of_change(repo, change):
    repo.write({"a": "edited", "new dir/新\n": "new", "large": "x" * 2**21})
    (repo.path / "link").symlink_to("a")
    Repository.create(repo.path / "nested").write({"n": "n"})
    before = fingerprint(repo)
    assert before and fingerprint(repo) == before

    CHANGES[change](repo)

    assert fingerprint(repo) not in (before, None)


def test_a_fingerprint_leaves_out_what_is_ignored_spared_or_outside(repo):
    before, index = fingerprint(repo, "src"), repo.read(".git/index")

    repo.write({"a": "outside", "src/x.log": "x", "src/tickets/t.md": "t", "src/c": "c\n"})
    os.mkfifo(repo.path / "src/pipe")

    assert before and fingerprint(repo, "src") == before
    assert repo.read(".git/index") == index


def test_there_is_no_fingerprint_where_git_sees_nothing(repo):
    repo.write({"ignored.log/x": "x"})

    assert [fingerprint(repo, below) for below in ("..", "gone", "ignored.log")] == [None] * 3


def test_a_diff_is_since_head_and_within_the_workspace(repo):
    repo.commit({"src/c": "committed\n"})
    repo.write({"src/新": "fresh\n", "a": "outside\n"})

    lines = diffs.diff(str(repo.path / "src")).splitlines()

    assert [line for line in lines if line.startswith("+") and line[:3] != "+++"] == ["+fresh"]
    assert repo.status() == [" M a", "?? src/新"]
    assert diffs.diff(str(repo.path.parent)) == ""


def test_a_failure_has_git_s_own_words(repo):
    with pytest.raises(OrchestratorError, match="bad revision 'nowhere'") as failure:
        git.Repository.find(repo.path).run("diff", "nowhere", "--")

    assert failure.value.code == Code.GIT_FAILED


def test_the_daemon_s_environment_does_not_point_git_elsewhere(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(Repository.create(tmp_path / "other").path / ".git"))

    assert git.Repository.find(repo.path).commit_of("HEAD") == repo.head()


def test_a_missing_git_is_named(repo, monkeypatch):
    monkeypatch.setenv("PATH", "")

    with pytest.raises(OrchestratorError, match="cannot run git"):
        git.Repository.find(repo.path)


def test_requests_that_wait_for_one_workspace_leave_threads_for_others():
    async def crowd():
        go = threading.Event()
        waiting = [git.in_turn("busy", go.wait, 30) for _ in range(100)]
        return await asyncio.gather(*waiting, git.in_turn("other", threading.Event.set, go))

    assert asyncio.run(crowd()) == [True] * 100 + [None]
