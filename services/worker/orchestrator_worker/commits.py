"""Committing the work in a worktree. The caller holds the worktree's lock."""

import os
from contextlib import suppress

from orchestrator_core.redaction import hide
from orchestrator_worker import git_index, leaks, local_files
from orchestrator_worker.git import OWN_IDENTITY, Repository, failed, pathspec, terminated
from orchestrator_worker.local_files import LocalFiles

# Files in the worktree's git directory.
_CLAIM = "orchestrator-branch"
_COMMITTING = "orchestrator-committing"


def claim(git: Repository, branch: str) -> None:
    """Note whose worktree this is, since a step may switch its branch."""
    if claimed_branch(git) != branch:
        (git.git_dir / _CLAIM).write_text(branch, "utf-8")


def disclaim(git: Repository) -> None:
    (git.git_dir / _CLAIM).unlink(missing_ok=True)


def claimed_branch(git: Repository) -> str | None:
    with suppress(FileNotFoundError):
        return (git.git_dir / _CLAIM).read_text("utf-8")
    return None


def commit_all(git: Repository, branch: str, message: str) -> None:
    ref, mark = f"refs/heads/{branch}", git.git_dir / _COMMITTING
    if mark.exists():  # Our own git was killed, so these locks have no holder.
        for locked in (git.git_dir / "index", git.git_dir / "HEAD", git.common_dir / ref):
            locked.with_name(f"{locked.name}.lock").unlink(missing_ok=True)
    mark.touch()
    try:
        git.require_at_rest()
        relink(git)
        _return_to(git, ref)
        local_files.note_repairs(git)
        local = local_files.note_setup(git)  # It may have been cut short.
        if clean := leaks.last_clean_commit(git, local, ref):
            git.run("update-ref", "-m", "orchestrator: take local files out", ref, clean)
        _stage_all(git, local)
        if refusal := leaks.check_staged(git, local):
            local.was_refused = True
            local.save(git)
            raise refusal
        is_unchanged = git.ask("diff-index", "--cached", "--quiet", "--ignore-submodules=none", ref)
        if is_unchanged is None or (git.git_dir / "MERGE_HEAD").exists():
            options = "--quiet", "--cleanup=whitespace", "--allow-empty", "--allow-empty-message"
            _with_identity(git).run(
                "commit", *options, "--file=-", stdin=hide(message, local.values)
            )
        _accept(git, local)
    finally:
        mark.unlink()


def accept_commits_by_hand(git: Repository) -> None:
    """No step has run since the refusal, so what was committed meanwhile was a person's choice."""
    if (local := LocalFiles.load(git)).was_refused:
        _accept(git, local)


def relink(git: Repository) -> None:
    """Put back the `.git` that a step removed or rewrote, for the steps and people that follow."""
    link, text = git.top / ".git", b"gitdir: %s\n" % bytes(git.git_dir)
    if link.is_dir() and not link.is_symlink():
        raise failed(f"a step has made {link} another repository", "Move that elsewhere.")
    if not (link.is_file() and link.lstat().st_size == len(text) and link.read_bytes() == text):
        link.unlink(missing_ok=True)
        with open(link, "xb") as file:
            file.write(text)


def _accept(git: Repository, local: LocalFiles) -> None:
    if local.untracked:
        local.checked, local.was_refused = git.run("rev-parse", "HEAD"), False
        local.save(git)


def _return_to(git: Repository, ref: str) -> None:
    """Agents like to work on a branch of their own. Ours catches up with it."""
    if git.branch() == ref:
        return
    if git.commit_of(ref) and git.ask("merge-base", "--is-ancestor", ref, "HEAD") is None:
        branch = ref.removeprefix("refs/heads/")
        raise failed(
            f"{git.top} was switched to a commit that lacks the work on {branch}",
            f"Switch it back to {branch}, and merge what you need.",
        )
    git.run("update-ref", "-m", "orchestrator: catch up with HEAD", ref, "HEAD")
    git.run("symbolic-ref", "HEAD", ref)


def _stage_all(git: Repository, local: LocalFiles) -> None:
    index = {path: entries[0] for path, entries in git_index.read(git).items()}
    if conflicts := [path for path, entry in index.items() if entry.stage != "0"]:
        message = f"{git.top / conflicts[0]} has an unresolved conflict"
        raise failed(message, "Resolve it, and `git add` the file.")
    # These flags would hide an edit. A file that a sparse checkout leaves out keeps its own.
    assumed = [path for path, entry in index.items() if entry.assume_unchanged]
    skipped = [path for path, entry in index.items() if entry.skip_worktree]
    git_index.flag(git, "--no-assume-unchanged", assumed)
    git_index.flag(git, "--no-skip-worktree", [p for p in skipped if os.path.lexists(git.top / p)])
    inner = git.inner_repositories()
    git.run("add", "--all", "--sparse", *pathspec("", inner))
    if inner:
        git.run("update-index", "--remove", "-z", "--stdin", stdin=terminated(inner))
    local.unstage(git)
    if untouched := local.untouched(git):
        paths = terminated(f":(literal){path}" for path in untouched)
        git.run("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=paths)
    _refuse_strays(git)


def _refuse_strays(git: Repository) -> None:
    """Of a repository within ours, a commit would hold the name and none of the files."""
    inner = git.inner_repositories()
    modules = inner and git.ask("config", "-z", "--blob=:.gitmodules", "--get-regexp", r"\.path$")
    declared = {entry.partition("\n")[2] for entry in (modules or "").split("\0")}
    strays = [e for e in inner if e not in declared and not git.run("ls-tree", "HEAD", "--", e)]
    if strays:
        git_index.put(git, {}, strays)
        message = f"{git.top / strays[0]} is a repository, whose work no branch holds"
        raise failed(message, "Remove its `.git`, or have git ignore it.")


def _with_identity(git: Repository) -> Repository:
    is_known = all(
        git.ask("-c", "user.useConfigOnly=true", "var", f"GIT_{role}_IDENT")
        for role in ("AUTHOR", "COMMITTER")
    )
    return git if is_known else git.with_env(**OWN_IDENTITY)
