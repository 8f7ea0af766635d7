"""Real git repositories, made without the settings of whoever runs the tests."""

import os
import subprocess
from pathlib import Path

NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Tester"), ("EMAIL", "tester@example.invalid"))
}
_HOOKS = (
    "pre-commit prepare-commit-msg commit-msg post-commit post-checkout post-merge"
    " reference-transaction post-index-change"
)


class Repository:
    """Its commits have an author, but its configuration has no identity."""

    def __init__(self, path):
        self.path = Path(path)

    @classmethod
    def create(cls, path, files=None):
        """A repository on `main`, with one commit of `files` if there are any."""
        repository = cls(path)
        repository.path.mkdir(parents=True, exist_ok=True)
        repository.git("init", "--quiet", "--initial-branch=main")
        if files:
            repository.commit(files)
        return repository

    def git(self, *arguments, check=True, stdin=""):
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        done = subprocess.run(
            ["git", "-c", "core.quotePath=false", *arguments],
            cwd=self.path,
            env=env | NO_SETTINGS | _IDENTITY,
            input=os.fsencode(stdin),
            capture_output=True,
        )
        assert not (check and done.returncode), done.stderr
        return os.fsdecode(done.stdout).removesuffix("\n")

    def write(self, files):
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.fsencode(content))

    def read(self, name):
        return os.fsdecode((self.path / name).read_bytes())

    def commit(self, files=None):
        """Write `files`, commit everything, and return the commit."""
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=Work")
        return self.head()

    def head(self):
        return self.git("rev-parse", "--verify", "--quiet", "HEAD", check=False)

    def branches(self):
        return self.git("branch", "--format=%(refname:short)").split()

    def status(self):
        return self.git("--no-optional-locks", "status", "--short", "-uall").splitlines()

    def files(self):
        """Each file's mode as git would give it, and its content or target."""
        found = {}
        for parent, directories, names in os.walk(self.path):
            directories[:] = [name for name in directories if name != ".git"]
            for path in (Path(parent, name) for name in directories + names if name != ".git"):
                name = str(path.relative_to(self.path))
                if path.is_symlink():
                    found[name] = ("120000", os.readlink(path))
                elif path.is_file():
                    mode = "100755" if path.stat().st_mode & 0o100 else "100644"
                    found[name] = (mode, self.read(name))
        return found

    def state(self):
        """All that a user would notice: HEAD, the index with its flags, and the files."""
        index = self.git("ls-files", "-z", "--stage", "-v")
        branch = self.git("symbolic-ref", "--quiet", "HEAD", check=False)
        return branch, self.head(), index, self.status(), self.files()

    def forbid_hooks_and_signing(self):
        """Make each fail. Returns a file that exists once any has been tried."""
        hooks, trace = self.path / ".git/hooks", self.path / ".git/hook-ran"
        hooks.mkdir(exist_ok=True)
        for name in _HOOKS.split():
            (hooks / name).write_text(f"#!/bin/sh\necho {name} >> '{trace}'; exit 1\n")
            (hooks / name).chmod(0o755)
        self.git("config", "gpg.program", str(hooks / "pre-commit"))
        self.git("config", "commit.gpgSign", "true")
        self.git("config", "tag.gpgSign", "true")
        return trace
