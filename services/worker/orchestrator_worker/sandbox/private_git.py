"""`git commit` in a worktree, with no right to write to its repository.

The step is given a repository of its own in place of the worktree's git directory, which borrows
the real one's objects. Afterwards its commits and what it staged are checked and taken over. Its
settings, hooks and the names of its other branches never are.
"""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from orchestrator_worker.git import EXCLUDES, OWN_IDENTITY, Repository
from orchestrator_worker.sandbox.checkout import Checkout

_COPIED = ("HEAD", "index", "config.worktree", EXCLUDES)
_KEPT = "refs/orchestrator/kept"  # By branch, the commits that could not go onto it.
_MOST_KEPT = 20
_WORK_REFS = ("refs/heads/", "refs/stash")
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PACKED = re.compile(r"^([0-9a-f]+) (.+)$", re.MULTILINE)


class Loan(NamedTuple):
    branch: str  # As a ref.
    tip: str


def lend(checkout: Checkout, own: Path) -> Loan | None:
    """None for a worktree that this cannot be done for, whose git directory stays read-only."""
    git = _repository(checkout)
    branch = os.fsdecode((git.git_dir / "HEAD").read_bytes()).strip().removeprefix("ref: ")
    if (git.git_dir / "modules").exists() or (git.common_dir / "reftable").exists():
        return None
    refs = _refs(checkout.common_dir)
    if not (tip := _packed(refs, branch)):
        return None
    (own / "refs").mkdir(parents=True)
    _borrow_objects(git, own)
    (own / "packed-refs").write_bytes(os.fsencode(refs))
    for name in os.listdir(git.git_dir):
        if name in _COPIED or name.startswith("sharedindex."):
            shutil.copy2(git.git_dir / name, own)
    if (own / "index").exists():
        os.link(own / "index", own.with_suffix(".index"))  # Git replaces the file when it stages.
    for name in ("hooks", "info", "shallow", "lfs"):
        if (git.common_dir / name).exists():
            (own / name).symlink_to(git.common_dir / name)
    settings = _identity(checkout) + (git.common_dir / "config").read_bytes()
    settings += b"\n[gc]\nauto = 0\n[core]\nbare = false\n"
    if (own / EXCLUDES).exists():  # So that `git add` leaves out what was copied in.
        settings += _setting("excludesFile", str(git.git_dir / EXCLUDES))
    (own / "config").write_bytes(settings)
    return Loan(branch, tip)


def take_back(checkout: Checkout, own: Path, loan: Loan) -> list[str]:
    """Return the refs made for commits that could not go onto the branch.

    Git never runs in the step's repository: it only reads objects and an index from there.
    """
    _keep_plain_files(own)
    head = _read(own / "HEAD").strip().removeprefix("ref: ")
    tip, index, before = _resolve(own, head) or loan.tip, own / "index", own.with_suffix(".index")
    has_staged = index.is_file() and not (before.exists() and index.samefile(before))
    # What it was lent is packed, so the loose refs are those that it wrote.
    written = (v for name, v in _loose(str(own)).items() if name.startswith(_WORK_REFS))
    ends = [e for e in dict.fromkeys([tip, *written]) if _OBJECT_ID.fullmatch(e) and e != loan.tip]
    if not (ends or has_staged):
        return []
    git = _repository(checkout)
    shutil.rmtree(own / "objects" / "info", ignore_errors=True)
    _borrow_objects(git, own)
    theirs = git.with_env(GIT_OBJECT_DIRECTORY=str(own / "objects"))
    if head != loan.branch and theirs.ask("merge-base", "--is-ancestor", loan.tip, tip) is None:
        tip = loan.tip  # It went elsewhere, and the branch must not lose what it has.
    staged, earlier = (
        theirs.with_env(GIT_INDEX_FILE=str(each)).ask("write-tree") for each in (index, before)
    )
    unmerged = not staged and theirs.with_env(GIT_INDEX_FILE=str(index)).ask("ls-files", "-u")
    ends = [each for each in ends[:_MOST_KEPT] if theirs.commit_of(each) == each]
    is_unchanged = tip == loan.tip and staged in (None, earlier)
    if is_unchanged and not ends and not unmerged:
        return []
    staged = staged if staged and index.is_file() else tip
    _take_objects(git, theirs, own, [tip, staged, *ends, f"^{loan.tip}"])
    with git.locked(git.git_dir) as git:
        # If a step beside it has committed first, its files stay for the next commit to take.
        if not is_unchanged and git.commit_of(loan.branch) == loan.tip:
            git.run("update-ref", "-m", "sandboxed step", loan.branch, tip, loan.tip)
            git.run("read-tree", "--reset", staged)
        if unmerged:  # So that our commit refuses it, as it would after a step on the host.
            _take_conflicts(git, theirs, own, unmerged)
        return [_keep(git, loan, each) for each in ends if _is_on_no_branch(git, each)]


def _take_conflicts(git: Repository, theirs: Repository, own: Path, unmerged: str) -> None:
    entries = [line.partition("\t") for line in unmerged.split("\n")]
    _take_objects(git, theirs, own, [about.split()[1] for about, _, _ in entries])
    removals = (f"0 {'0' * len(about.split()[1])}\t{path}\n" for about, _, path in entries)
    git.run("update-index", "--index-info", stdin=f"{''.join(removals)}{unmerged}\n")


def _take_objects(git: Repository, theirs: Repository, own: Path, revisions: list[str]) -> None:
    with tempfile.TemporaryFile(dir=own.parent) as pack:
        wanted = "".join(f"{each}\n" for each in revisions)
        theirs.run_into(pack, "pack-objects", "--revs", "--stdout", "--quiet", stdin=wanted)
        git.run("unpack-objects", "-q", "--strict", stdin=os.fsdecode(pack.read()))


def _is_on_no_branch(git: Repository, commit: str) -> bool:
    return bool(git.run("rev-list", "-1", commit, "--not", "--branches", "--remotes"))


def _keep(git: Repository, loan: Loan, commit: str) -> str:
    ref = f"{_KEPT}/{loan.branch.removeprefix('refs/heads/')}/{commit[:12]}"
    git.run("update-ref", ref, commit)
    return ref


def _loose(git_dir: str) -> dict[str, str]:
    found = {}
    for parent, _, names in os.walk(f"{git_dir}/refs"):
        for path in (f"{parent}/{name}" for name in names if not name.endswith(".lock")):
            with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                found[path[len(git_dir) + 1 :]] = os.fsdecode(file.read(1024)).strip()
    return found


def _refs(common_dir: str) -> str:
    """All of them, as a file of packed refs. To start git for this would take much longer."""
    loose = _loose(common_dir)
    # Second, or a ref that git was just packing could be missed in both places.
    packed = _PACKED.findall(_read(Path(common_dir, "packed-refs")))
    refs = {name: value for value, name in packed} | loose
    resolved = (
        (refs.get(value.removeprefix("ref: "), value), name) for name, value in refs.items()
    )
    return "".join(f"{value} {name}\n" for value, name in resolved if _OBJECT_ID.fullmatch(value))


def _repository(checkout: Checkout) -> Repository:
    top, git_dir, common_dir = map(Path, checkout)
    return Repository(top, git_dir, common_dir, "")


def _borrow_objects(git: Repository, own: Path) -> None:
    (own / "objects" / "info").mkdir(parents=True)
    (own / "objects/info/alternates").write_bytes(os.fsencode(f"{git.common_dir}/objects\n"))


@lru_cache(maxsize=64)
def _identity(checkout: Checkout) -> bytes:
    """The user's own settings are hidden with their home directory."""
    lines = b"[user]\n"
    for part in ("name", "email"):
        value = _repository(checkout).ask("config", f"user.{part}")
        lines += _setting(part, value or OWN_IDENTITY[f"GIT_AUTHOR_{part.upper()}"])
    return lines


def _setting(name: str, value: str) -> bytes:
    escaped = re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", "\\n")
    return os.fsencode(f'{name} = "{escaped}"\n')


def _keep_plain_files(directory: Path) -> None:
    """A link would have us read a file of the host, and a named pipe would have us wait."""
    directory.chmod(0o700)
    for entry in list(os.scandir(directory)):
        if entry.is_dir(follow_symlinks=False):
            _keep_plain_files(Path(entry.path))
        elif not entry.is_file(follow_symlinks=False):
            os.unlink(entry.path)


def _resolve(own: Path, name: str) -> str | None:
    if name.startswith("refs/") and ".." not in name and "\0" not in name:
        name = _read(own / name).strip() or _packed(_read(own / "packed-refs"), name) or ""
    return name if _OBJECT_ID.fullmatch(name) else None


def _packed(refs: str, name: str) -> str | None:
    before, found, _ = refs.partition(f" {name}\n")
    return before.rpartition("\n")[2] if found else None


def _read(file: Path) -> str:
    return os.fsdecode(file.read_bytes()) if file.is_file() else ""
