import os
import shutil
from dataclasses import replace

import pytest

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.branches import CloseTaskWorktree, ExportBranch, OpenTaskWorktree
from orchestrator_bus.operations.workspaces import (
    CommitWorktree,
    Furnishing,
    NoteSetup,
    RollBack,
    TakeCheckpoint,
)
from orchestrator_worker import branch_reading, checkpoints, diffs, git, task_worktrees, worktrees
from orchestrator_worker.dotenv_values import secrets_in
from support.repository import Repository

BRANCH = "orchestrator/t"
KEY = "sk-4f9a-77c1-secret"


class Tree(Repository):
    """A task's worktree of `repo`, which has a `.env`."""

    def __init__(self, repo, below="", has_setup=False, copy_files=(".env", "absent")):
        self.repo, self.data = repo, repo.path.parent / "data"
        self.work_dir = str(repo.path / below)
        repo.write({os.path.join(below, ".env"): f"API_KEY={KEY}\nMODE=development\n"})
        self.request = OpenTaskWorktree(
            work_dir=self.work_dir,
            line="t",
            branch=BRANCH,
            spare_branch=BRANCH,
            base="HEAD",
            furnishing=Furnishing(self.work_dir, list(copy_files), has_setup),
        )
        super().__init__(self.open().path)

    def open(self, **changes):
        opened = task_worktrees.open_in(self.data, replace(self.request, **changes))
        self.worktree = opened["worktree"]
        return self.worktree

    def save(self):
        worktrees.commit(CommitWorktree(worktree=self.worktree, message="Save"))

    def close(self):
        task_worktrees.close_in(self.data, CloseTaskWorktree(work_dir=self.work_dir, line="t"))

    def export(self, **what):
        about = {"work_dir": self.work_dir, "worktree": self.worktree, "download": "d"}
        data, piece = b"", {"cursor": 0, "done": False}
        while not piece["done"]:
            request = ExportBranch(**about, cursor=piece["cursor"], **what)
            piece = branch_reading.export(self.data / "downloads", request)
            data += piece["data"]
        return data

    def diffs(self):
        return self.export().decode() + diffs.diff(str(self.path), self.worktree)

    def committed(self):
        return sorted(
            set(self.repo.git("log", "--format=", "--name-only", f"main..{BRANCH}").split())
        )


def test_the_workspace_may_be_deep_in_a_linked_worktree_that_is_dirty(repo, tmp_path):
    repo.git("worktree", "add", "-b", "mine", str(tmp_path / "linked"))
    linked, trace = Repository(tmp_path / "linked"), repo.forbid_hooks_and_signing()
    linked.write({"src/c": "the user's edit", "src/.env": ""})
    tree = Tree(linked, "src")
    before = linked.state()
    assert (tree.read("c"), KEY in tree.read(".env")) == ("c\n", True)
    tree.write({"new": "work"})

    for _ in range(2):
        tree.close()

    assert (tree.committed(), tree.path.exists()) == (["src/new"], False)
    assert (linked.state(), trace.exists()) == (before, False)


def test_what_setup_leaves_is_not_work_but_what_a_step_adds_beside_it_is(repo):
    tree = Tree(repo, has_setup=True)
    left = (
        "env/pyvenv.cfg",
        "lib/x.egg-info/PKG-INFO",
        "tests/__init__.py",
        "odd [name]*",
        "a",
        "b",
    )
    tree.write(dict.fromkeys(left, "setup"))
    assert tree.diffs() == ""
    worktrees.note_setup(NoteSetup(worktree=tree.worktree))
    tree.write(dict.fromkeys(("env/later", "lib/x.py", "tests/test_x.py", "b"), "step"))
    tree.git("add", "--all")

    assert "setup" not in tree.diffs() and "later" not in tree.diffs()
    tree.close()

    assert tree.committed() == ["b", "lib/x.py", "tests/test_x.py"]


def test_a_setup_that_never_ended_leaves_nothing_on_the_branch(repo):
    tree = Tree(repo, has_setup=True)
    tree.write({"half/made": ""})

    tree.close()

    assert (tree.committed(), tree.path.exists()) == ([], False)


def test_the_user_s_global_ignore_rules_still_hold(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    Repository(tmp_path).write({"git/ignore": "*.swp"})
    tree = Tree(repo)
    tree.write({"x.swp": "", "src/__pycache__/c.pyc": "", "x": ""})

    tree.save()

    assert tree.committed() == ["x"]


def test_directories_and_patterns_are_copied_but_never_over_the_branch_s_own(repo):
    repo.commit({".env.example": "committed"})
    repo.write({".env.example": "edited", ".env.local": "local", "certs/deep/a.pem": "pem"})

    tree = Tree(repo, copy_files=[".env*", "certs"])

    names = (".env.example", ".env.local", "certs/deep/a.pem")
    assert [tree.read(name) for name in names] == ["committed", "local", "pem"]
    assert tree.diffs() == ""


def test_a_link_on_the_branch_leads_no_copy_out_of_the_worktree(repo, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (repo.path / "conf").symlink_to(tmp_path / "elsewhere")
    repo.commit()
    (repo.path / "conf").unlink()
    repo.write({"conf/local": "x"})

    with pytest.raises(OrchestratorError, match="leads out"):
        Tree(repo, copy_files=["conf/local"])

    assert os.listdir(tmp_path / "elsewhere") == []


@pytest.mark.parametrize("how", ["staged", "committed", "committed and removed", "in a message"])
def test_a_copied_file_reaches_no_diff_and_no_commit_whatever_a_step_does(repo, how):
    tree = Tree(repo)
    tree.write({"work": "development"})
    tree.git("add", "--force", "work", *[".env"] * (how != "in a message"))
    if how != "staged":
        tree.git("commit", "--message", f"Use {KEY}" if how == "in a message" else "Mine")
        with pytest.raises(OrchestratorError, match="has committed a copied file"):
            tree.export(known=[])
    if how == "committed and removed":
        tree.git("rm", ".env")
        tree.git("commit", "--message=Undo")

    assert ".env" not in tree.diffs() and "b/work" in tree.diffs()
    tree.close()

    assert tree.committed() == ["work"]
    assert KEY not in repo.git("log", "--patch", BRANCH)


def test_a_step_s_own_commits_stay_as_they_are(repo):
    tree = Tree(repo)
    tree.write({"work": "x"})
    tree.git("add", "work")
    tree.git("commit", "--message=Mine")

    tree.close()

    assert repo.git("log", "--format=%s", f"main..{BRANCH}") == "Mine"


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_pasted_value_stops_the_commit_until_a_person_has_decided(repo, is_committed):
    tree = Tree(repo)
    tree.write({"src/c": f"key = '{KEY}'\n"})
    if is_committed:
        tree.git("commit", "--all", "--message=Mine")
    assert "key = '[REDACTED]'" in tree.export().decode()

    for attempt in (tree.save, tree.close):
        with pytest.raises(OrchestratorError, match="src/c holds the value of API_KEY") as refusal:
            attempt()
        tree.open()
    assert (tree.committed(), KEY in refusal.value.message) == ([], False)

    with pytest.raises(OrchestratorError):
        tree.save()
    tree.git("commit", "--message=It is no secret")
    tree.open()
    tree.close()
    assert tree.committed() == ["src/c"]


def test_a_value_that_the_repository_has_already_is_no_secret(repo):
    repo.commit({".env.example": f"API_KEY={KEY}"})
    tree = Tree(repo)
    tree.write({"README": KEY})

    tree.save()

    assert tree.committed() == ["README"]


def test_which_values_of_a_dotenv_file_are_secrets(tmp_path):
    lines = [
        *(
            "\ufeffexport FIRST='quoted # value'",
            "DEBUG=true",
            "PORT=8080",
            "USE_AUTH=false",
            "EMPTY=",
        ),
        *("not a setting", "PASSWORD=hunter2 # mine", "PASSWORD=changed!", "MODE=production"),
        *("API=http://localhost:3000", "DB=pg://me:s3cret@db/x"),
    ]
    (tmp_path / ".env.local").write_bytes("\r\n".join(lines).encode() + b"\r\n# caf\xe9")

    assert {each.value: each.is_telling for each in secrets_in(tmp_path / ".env.local")} == {
        **dict.fromkeys(("quoted # value", "hunter2", "changed!"), True),
        **dict.fromkeys(("pg://me:s3cret@db/x", "s3cret"), True),
        **dict.fromkeys(("production", "http://localhost:3000"), False),
    }


@pytest.mark.parametrize("where", ["link", "workspace", "inner", "submodule"])
def test_our_git_runs_no_program_that_a_step_s_repository_names(repo, tmp_path, where):
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{repo.head()},src/submodule")
    repo.git("commit", "--message=A submodule")
    tree, ran = Tree(repo, "src"), tmp_path / "ran"
    tree.write({"c": "work"})
    planted = Repository(tree.path / ("." if where == "workspace" else where))
    Repository.create(planted.path, {"x": "1", ".gitattributes": "* filter=mine"})
    for setting in ("filter.mine.clean", "core.fsmonitor"):
        planted.git("config", setting, f"touch '{ran}'; cat")
    planted.write({"x": "2"})
    if where == "link":
        shutil.move(planted.path / ".git", tmp_path / "planted")
        (tree.path.parent / ".git").write_text(f"gitdir: {tmp_path / 'planted'}")
    place = {"work_dir": str(tree.path), "git_dir": tree.worktree.git_dir, "spared": []}

    assert git.fingerprint(**place) and "+work" in tree.diffs()
    checkpoints.take(TakeCheckpoint(**place, task="t", cycle=1, with_tag=False))
    checkpoints.roll_back(RollBack(**place, task="t", cycle=1))
    if where in ("inner", "submodule"):
        with pytest.raises(OrchestratorError, match=f"{where} is a repository"):
            tree.close()
    else:
        tree.close()
        assert "src/c" in tree.committed()
    assert not ran.exists()


def test_a_branch_that_someone_has_checked_out_is_left_to_them(repo):
    tree = Tree(repo)
    base = tree.worktree.base
    tree.write({"first": ""})
    tree.close()
    repo.git("switch", BRANCH)

    with pytest.raises(OrchestratorError, match="has the task's branch"):
        tree.open()
    spare = tree.open(spare_branch="orchestrator/u")

    assert (spare.branch, spare.base, tree.read("first")) == ("orchestrator/u", base, "")
    assert tree.open(spare_branch="orchestrator/u") == spare


def test_a_long_diff_comes_in_pieces_and_leaves_no_copy(repo, monkeypatch):
    tree = Tree(repo)
    tree.write({"long": f"line {KEY}\n" * 100})
    whole = tree.export()
    monkeypatch.setattr(branch_reading, "PIECE_BYTES", 97)

    assert (tree.export(), whole.count(b"[REDACTED]")) == (whole, 100)
    assert os.listdir(tree.data / "downloads") == []
