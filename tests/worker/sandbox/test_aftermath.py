import sys
from shlex import quote

import pytest

from support.install import resource
from support.repository import Repository
from support.sandboxes import READ_ONLY, able, caged, printed, writable

FILES = {"a": "a\n", ".gitignore": ".env\n", ".husky/pre-commit": "", "src/b": "b\n"}
COMMIT = "git -c user.name=A -c user.email=a@example.invalid commit -q"


@pytest.fixture
def checkout(project):
    made = Repository.create(project.path, FILES)
    made.write({".env": "KEY=value\n"})
    return made


@pytest.fixture
def worktree(project, checkout, tmp_path):
    """The workspace becomes a linked worktree of the user's checkout."""
    checkout.git("worktree", "add", "--quiet", "-b", "tasks/one", str(tmp_path / "tree"))
    project.apply(resource("Workspace", "default", work_dir=str(tmp_path / "tree")))
    return Repository(tmp_path / "tree")


@pytest.mark.parametrize("profile", [writable("."), {}])
def test_nothing_can_be_planted_in_the_user_s_repository(project, checkout, profile):
    checkout.git("config", "core.hooksPath", ".husky/_")
    attempts = (
        *("touch .git/hooks/pre-commit", "git config core.fsmonitor x", "touch .git/commondir"),
        *("mv .git old", "echo x > .husky/pre-commit", "mv .husky old"),
    )
    command = f"{able(*attempts)}; echo more >> a; git status --short"

    assert printed(project.run(caged(project, command, **profile))) == [*["no"] * 6, " M a"]


def test_naming_the_git_directory_opens_it(project, checkout):
    step = caged(project, f"echo more >> a; {COMMIT} -am Mine", **writable(".", ".git"))

    assert printed(project.run(step)) == []
    assert checkout.git("log", "-1", "--format=%s") == "Mine"
    assert not list(project.path.glob(".git/*.sandboxed"))


def test_a_repository_that_it_makes_is_disarmed(project, checkout, tmp_path):
    Repository.create(project.path / "vendor", {"c": "c\n"}).git("config", "alias.st", "status")
    ran = tmp_path / "ran"
    command = f"""
        git init -q new && cd new && touch d && git add d && {COMMIT} -m Kept
        git config core.fsmonitor 'touch {ran}'; git remote add origin https://localhost/a.git
        printf '#!/bin/sh\\ntouch {ran}' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        cp -r .git ../bare; cd ..; echo 'gitdir: ../bare' > src/.git
        {able("git -C vendor config a.b c")}
    """
    assert printed(project.run(caged(project, command, **writable(".")))) == ["no"]

    new = Repository(project.path / "new")
    new.commit()
    Repository(project.path / "src").status()
    assert not ran.exists()
    assert "fsmonitor" not in checkout.read("bare/config")
    assert new.git("log", "--format=%s").split() == ["Work", "Kept"]
    assert new.git("remote", "get-url", "origin") == "https://localhost/a.git"
    assert "st = status" in checkout.read("vendor/.git/config")


def test_a_worktree_is_read_with_git_and_the_checkout_is_hidden(project, checkout, worktree):
    worktree.write({"a": "changed\n"})
    hidden = able(f"cat {quote(str(checkout.path))}/.env", f"{COMMIT} -am No")
    step = caged(project, f"git status --short; git diff --name-only; {hidden}", **READ_ONLY)

    assert printed(project.run(step)) == [" M a", "a", "no", "no"]


@pytest.mark.parametrize("profile", [writable("."), {}])
def test_commits_in_a_worktree_are_kept_and_nothing_else_is(project, checkout, worktree, profile):
    checkout.git("config", "user.name", "The User")
    real, before = quote(str(checkout.path / ".git")), checkout.head()
    command = f"""set -e
        echo more >> a; git commit -qam Mine; git rev-parse HEAD; touch staged; git add staged
        git update-ref refs/heads/main HEAD; git config core.fsmonitor planted; git tag planted
        {able("echo > .git", "rm .git", f"touch {real}/objects/a", f"touch {real}/hooks/a")}
    """
    commit, *others = printed(project.run(caged(project, command, **profile)))

    assert (worktree.head(), checkout.head(), others) == (commit, before, ["no"] * 4)
    assert worktree.git("log", "-1", "--format=%an %s") == "The User Mine"
    assert worktree.status() == ["A  staged"]
    assert "planted" not in worktree.git("config", "--list") + checkout.git("tag")
    checkout.git("fsck", "--strict")


def test_commits_on_another_branch_reach_the_worktree_s_own(project, worktree):
    command = "git switch -qc mine; echo more >> a; git commit -qam Mine; git gc -q"
    printed(project.run(caged(project, command, **writable("."))))

    assert (worktree.git("log", "-1", "--format=%s", "tasks/one"), worktree.status()) == (
        "Mine",
        [],
    )


@pytest.mark.parametrize(
    "command",
    [
        "git switch -qc mine; git commit -qam Mine; git switch -q -",
        "git commit -qam Mine; git switch -qc mine HEAD~",
        "git checkout -q --orphan mine; git commit -qam x",
        "git stash -q",
    ],
)
def test_commits_that_miss_the_branch_are_kept_and_named(project, checkout, worktree, command):
    details = project.run(caged(project, f"echo more >> a; {command}", **writable(".")))

    [ref] = checkout.git("for-each-ref", "--format=%(refname)", "refs/orchestrator").split()
    assert checkout.git("show", f"{ref}:a").split() == ["a", "more"]
    assert (details["status"], worktree.head()) == ("completed", checkout.head())
    assert f"kept at {ref}" in details["stderr"].decode()


def test_items_that_share_a_task_s_worktree_may_all_commit(project, checkout):
    project.items(2)
    checkout.commit()
    isolated = {"isolation": "git_worktree", "qa_targets": ["."]}
    project.apply(resource("Workspace", "default", work_dir=".", **isolated))
    command = """file=$(mktemp made.XXXXXX); git add $file; git commit -qm Mine
        until [ $(ls made.* | wc -l) = 2 ]; do sleep 0.05; done"""
    step = caged(project, command, {"scope": "item"}, **writable("."))
    details = project.run(step, spec={"max_parallel": 2})

    assert details["status"] == "completed", details["task"]["reason"]
    assert checkout.git("diff", "--name-only", "main", details["task"]["branch"]).count("made") == 2


def test_a_wrecked_git_directory_harms_nothing(project, checkout, worktree):
    command = 'cd "$(git rev-parse --git-dir)"; rm -rf HEAD index objects; mkfifo HEAD index'
    printed(project.run(caged(project, command, **writable("."))))

    assert (worktree.head(), worktree.status()) == (checkout.head(), [])


def test_items_commit_in_their_own_worktrees(project, checkout):
    project.items(2)
    checkout.commit()
    command = "echo {rel_path} > a; git commit -qam Mine; " + able("cat ../../../../../.env")
    step = caged(project, command, {"scope": "item"}, **writable("."))
    spec = {"item_isolation": {"strategy": "git_worktree"}, "max_parallel": 2}

    assert printed(project.run(step, spec=spec)) == ["no", "no"]
    assert checkout.git("log", "--all", "--format=%s").split().count("Mine") == 2


def test_a_workspace_that_is_made_to_look_like_a_git_directory_is_still_searched(project):
    first = caged(project, "git init -q --bare .", **writable("."))
    plant = "git config -f config core.fsmonitor x; git init -q a; git -C a config core.fsmonitor x"

    printed(project.run(first, first | {"id": "second", "command": plant}))

    assert "fsmonitor" not in "".join(project.lines("config") + project.lines("a/.git/config"))


def test_the_worker_s_own_path_is_read_only(install, own_project):
    (programs := install.home / "work/.venv/bin").mkdir(parents=True)
    install.env["PATH"] = f"{programs}:{install.env['PATH']}"
    project = own_project("--workers=1")
    command = able("touch .venv/bin/git", "mv .venv old", "touch .venv/other")

    assert printed(project.run(caged(project, command, **writable(".")))) == ["no", "no", "yes"]


def test_an_isolated_task_commits_to_its_branch_with_its_own_python(project, checkout):
    checkout.write({"local.txt": "mine\n"})
    setup = f"{sys.executable} -m venv --without-pip .venv"
    isolated = {"isolation": "git_worktree", "setup": setup, "copy_files": ["local.txt"]}
    project.apply(resource("Workspace", "default", work_dir=".", **isolated))
    command = f"""set -e
        python -c 'import os, sys; print(os.path.relpath(sys.prefix))'
        echo more >> a; git add --all; git commit -qm Mine; touch later
        {able(f"cat {quote(str(checkout.path))}/.env", "cat ../*.local.json", "cat local.txt")}
    """
    details = project.run(caged(project, command, network_mode="deny", **writable(".")))

    assert printed(details) == [".venv", "no", "no", "yes"]
    branch = f"orchestrator/{details['task']['id']}"
    assert checkout.git("log", "--format=%s", "--name-only", "-1", f"{branch}~").split() == [
        "Mine",
        "a",
    ]
    assert checkout.git("diff", "--name-only", "main", branch).split() == ["a", "later"]


def test_a_conflict_that_it_leaves_is_not_committed(project, checkout):
    project.apply(resource("Workspace", "default", work_dir=".", isolation="git_worktree"))
    command = """git switch -qc other; echo x > a; git commit -qam X; git switch -q -
        echo y > a; git commit -qam Y; git merge other; true"""

    task = project.run(caged(project, command, **writable(".")))["task"]

    assert (task["status"], checkout.git("show", f"{task['branch']}:a")) == ("failed", "y")
    assert "has an unresolved conflict" in task["reason"]
