"""A new user: a repository, agent programs on PATH, and no daemon."""

import json
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from orchestrator_bus import locks
from support.agents import install_programs
from support.repository import Repository

SECRET = "sk-live-4f9a1c07d2e8b635"
BROKEN, FIXED = "def total(a, b):\n    return a - b\n", "def total(a, b):\n    return a + b\n"
_PYPROJECT = """\
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]

[project]
name = "shop"
version = "1"
optional-dependencies = {test = ["checks"]}
"""
# So that pip needs no index to build it.
_BACKEND = """\
import os, zipfile

def build_editable(directory, config_settings=None, metadata_directory=None):
    name = "shop-1-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(directory, name), "w") as wheel:
        wheel.writestr("shop.pth", os.path.abspath("src"))
        wheel.writestr("shop-1.dist-info/RECORD", "")
        wheel.writestr("shop-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        about = "Metadata-Version: 2.1\\nName: shop\\nVersion: 1\\nProvides-Extra: test\\n"
        wheel.writestr("shop-1.dist-info/METADATA", about + "Requires-Dist: checks; extra=='test'")
    return name
"""
_TESTS = """\
from pathlib import Path

import checks, shop

def test_total():
    assert Path(shop.__file__).is_relative_to(Path.cwd())
    assert shop.total(2, 3) == 5
"""
# It keeps its arguments and input beside itself, and knows of a pull request once it has made one.
_GH = """\
#!/bin/bash
here=$(dirname "$0")
test -e ~/.config/gh/hosts.yml || exit 4
printf '%s\\n' "$@" >> "$here/gh.log"
case "$1 $2" in
  "issue view") cat "$here/issue.json" ;;
  "pr list") cat "$here/pr" 2>/dev/null || true ;;
  "pr create") cat >> "$here/gh.log"; echo https://github.invalid/pull/8 | tee "$here/pr" ;;
esac
"""


def _wheel(directory, name, files):
    info = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(directory / f"{name}-1-py3-none-any.whl", "w") as wheel:
        for path, text in (files | {f"{name}-1.dist-info/{k}": v for k, v in info.items()}).items():
            wheel.writestr(path, text)


class Newcomer:
    def __init__(self, install):
        self.install, self.home = install, install.home
        self.programs = install_programs(self.home / "tools/programs")
        install.env["PATH"] = f"{self.programs}:{install.env['PATH']}"

    def has_make_project(self, files=None):
        """One that needs no setup, and whose tests pass once there is a file `fixed`."""
        files = {"Makefile": "test:\n\ttest -e fixed\n", **(files or {})}
        self.repository = Repository.create(self.home / "my shop", files)

    def has_python_project(self):
        """With a failing test, an active editable install, a `.env`, and hooks that refuse."""
        files = {"pyproject.toml": _PYPROJECT, "backend.py": _BACKEND, ".gitignore": ".venv\n"}
        files |= {"src/shop/__init__.py": BROKEN, "tests/test_shop.py": _TESTS}
        self.repository = Repository.create(self.home / "my shop", files)
        self.repository.write({".env": f"PAYMENT_KEY={SECRET}\n"})
        self.hook_trace = self.repository.forbid_hooks_and_signing()
        venv, wheels = self.repository.path / ".venv", self.home / "wheels"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        [packages] = venv.glob("lib/*/site-packages")
        (packages / "shop.pth").write_text(str(self.repository.path / "src"))
        self.install.env["PATH"] = f"{venv}/bin:{self.install.env['PATH']}"
        self.install.env["VIRTUAL_ENV"] = str(venv)
        wheels.mkdir()
        _wheel(wheels, "checks", {"checks.py": ""})
        _wheel(wheels, "pytest", {"ours.pth": str(Path(pytest.__file__).parents[1])})
        settings = f"[global]\nno-index = true\nfind-links = {wheels}\n"
        Repository(self.home).write({".config/pip/pip.conf": settings})

    def has_github(self, **issue):
        self.origin = Repository(self.home / "origin.git")
        self.repository.git("init", "--quiet", "--bare", str(self.origin.path))
        self.repository.git("remote", "add", "origin", str(self.origin.path))
        Repository(self.home).write({".config/gh/hosts.yml": "oauth_token: gho_dummy\n"})
        issue = {"title": "Wrong total", "body": "", "url": "https://github.invalid/7", **issue}
        Repository(self.programs).write({"gh": _GH, "issue.json": json.dumps(issue), "gh.log": ""})
        (self.programs / "gh").chmod(0o755)

    @property
    def told_gh(self):
        return (self.programs / "gh.log").read_text()

    def agents_will(self, *scenes):
        """The script goes into the programs, so that the manifest stays as it was written."""
        for name in ("claude", "codex", "gemini"):
            (self.programs / name).unlink()
        for name in ("claude", "codex", "gemini"):
            first, rest = (install_programs(self.programs) / name).read_text().split("\n", 1)
            script = f"import os; os.environ['AGENT_SCRIPT'] = {json.dumps(scenes)!r}"
            (self.programs / name).write_text(f"{first}\n{script}\n{rest}")

    def init(self, template, agent="claude"):
        """Returns the command that it says comes next."""
        return self.suggested(
            self.types(f"orchestrator init --template {template} --agent {agent}")
        )

    def types(self, line):
        done = self.install.cli(*shlex.split(line)[1:], cwd=self.repository.path)
        done.said = done.stdout + done.stderr
        return done

    def suggested(self, done, label="Next"):
        found = re.search(rf"^{label}: +(orchestrator .*)", done.said, re.M)
        assert found, done.said
        return found[1]

    def task(self, done):
        return self.install.json("task", "info", self.suggested(done).split()[-1])

    def stop_daemon(self):
        if locks.running_pid(self.install.data.pid_file):
            self.install.ok("daemon", "stop")
