"""Fitting a template to a repository."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_cli import templates
from orchestrator_core import toolchains

FILE = "orchestrator.yaml"

# Where each program has its model, and renews a login.
_HOSTS = {
    "claude": ["api.anthropic.com", "platform.claude.com"],
    "codex": ["api.openai.com", "chatgpt.com", "auth.openai.com"],
    "gemini": [
        f"{e}.googleapis.com" for e in ("generativelanguage", "cloudcode-pa", "oauth2", "www")
    ],
}
_GO_CACHE = ".orchestrator/go-cache"
_QA_DOCUMENTS = "docs/qa"
_MOST_DOLLARS, _MOST_TOKENS = 10, 20_000_000


class Starter:
    def __init__(self, root: Path, template: str, agent: str | None, test: str | None) -> None:
        self.root, self.template, self.path = root, template, root / FILE
        self.project = _project_name(root)
        self._committed = self._committed_files()
        self._toolchain = toolchains.detect(root, self._committed)
        self.setup = self._toolchain.setup
        self.test = (test or "").strip() or self._detected_test()
        if "go.mod" in self._committed and not test:
            # A sandbox's HOME is new each time, so Go would build its standard library again.
            self.setup += (f"mkdir -p {_GO_CACHE}", f"echo '*' > {_GO_CACHE}/.gitignore")
            self.test = f"GOCACHE=$PWD/{_GO_CACHE} {self.test}"
        self.agent = agent or _first_agent()
        goal = templates.GOALS[template]
        self.command = f"orchestrator run -f {FILE}" + (f' --goal "{goal}"' if goal else "")
        self._reads_issues = template == "issue-to-pr"
        self._has_dotenv = (root / ".env").is_file() and ".env" not in self._committed

    def write(self) -> None:
        manifest = templates.render(self.template, self._values()).encode()
        try:
            with open(self.path, "xb") as file:
                file.write(manifest)
        except FileExistsError:
            remedy = "It was left as it is. Rename or remove it, and run this again."
            raise _refusal(f"{self.path} exists already", remedy) from None

    @property
    def next_command(self) -> str:
        is_here = self.root.samefile(".")
        return self.command if is_here else f"cd {shlex.quote(str(self.root))} && {self.command}"

    @property
    def budget(self) -> str:
        return f"${_MOST_DOLLARS}" if self.agent == "claude" else f"{_MOST_TOKENS:,} tokens"

    def notes(self) -> Iterator[str]:
        """What would surprise the user in the first run."""
        found, programs = self._toolchain, [self.agent, "bwrap", *["gh"] * self._reads_issues]
        programs += [each.split()[0] for each in (*found.setup, found.test) if each]
        for name in dict.fromkeys(filter(str.isalnum, programs)):
            if not shutil.which(name):
                package = "the package bubblewrap" if name == "bwrap" else "it"
                yield f"{name} is not on PATH. Install {package} before the first run."
        if self._git("status", "--porcelain", "--", ".", f":!{FILE}", ":!.env").stdout:
            yield "A run begins at your last commit, and will not see your uncommitted changes."
        if self._has_dotenv and self._reads_issues:
            yield f".env is kept from an agent that reads issues. {FILE} says how to change that."
        elif self._has_dotenv:
            yield "The tests get a copy of .env, which the agent can read too."
        if self._reads_issues and self._git("remote", "get-url", "origin").returncode:
            yield "There is nowhere to push to. Add a remote: git remote add origin URL"

    def _values(self) -> dict[str, str | None]:
        is_claude, is_qa = self.agent == "claude", self.template == "qa-loop"
        has_documents = is_qa and any(map(_is_qa_document, self._committed))
        tools = ["Bash"] * is_claude + ["mcp__orch__run_tests"]
        dollars = f"max_cost_usd: {_MOST_DOLLARS}, " * is_claude
        caches, dotenv = self._toolchain.caches, "[.env]" if self._has_dotenv else None
        # The only step that could heed a hint, or the feedback of `task continue`.
        has_hint = " || vars.goal != ''" * (self.template == "fix-tests")
        return {
            "run": self.command,
            "project": templates.scalar(self.project),
            "setup": templates.script(self.setup) if self.setup else None,
            "test": templates.scalar(self.test),
            "caches": templates.sequence(caches) if caches else None,
            "copy_files": None if self._reads_issues else dotenv,
            "withheld_files": dotenv if self._reads_issues else None,
            "agent": self.agent,
            "tools": f"[{', '.join(tools)}]",
            "hosts": templates.sequence([f"{host}:443" for host in _HOSTS[self.agent]]),
            "budget": f"{{{dollars}max_tokens: {_MOST_TOKENS}}}",
            "budget_note": "The cost is Claude Code's own estimate, also on a subscription."
            if is_claude
            else "This agent reports no cost. Cached tokens count too.",
            "repair_when": f"test_exit_code != 0{has_hint}",
            "ticket_dir": ".orchestrator/tickets" if is_qa else None,
            "qa_targets": f"[{_QA_DOCUMENTS}]" if has_documents else None,
            "qa_scope": "item" if has_documents else "task",
            "qa_subject": "{rel_path}" if has_documents else "its documentation",
        }

    def _committed_files(self) -> set[str]:
        """A worktree will have only these."""
        commit = "git add FILES && git commit"
        if (found := self._git("rev-parse", "--show-toplevel")).returncode:
            said = os.fsdecode(found.stderr).strip()
            if "not a git repository" not in said:
                raise _refusal(f"git cannot work in {self.root}", said)
            remedy = f"Name the project's directory, or make a repository:\n  git init && {commit}"
            raise _refusal(f"{self.root} is not in a git repository", remedy)
        if listed := self._git("ls-tree", "-r", "-z", "--name-only", "HEAD").stdout:
            return set(os.fsdecode(listed).split("\0"))
        remedy = (
            f"Agents work on a branch that begins at your last commit, so make one:\n  {commit}"
        )
        raise _refusal(f"nothing in {self.root} is committed", remedy)

    def _detected_test(self) -> str:
        if self._toolchain.test:
            return self._toolchain.test
        remedy = (
            "Give the command with --test, such as: --test './run-tests.sh'\n"
            "Or commit a Makefile with a `test` target, a pyproject.toml, a Cargo.toml, a go.mod,\n"
            "or a package.json with a `test` script."
        )
        raise _refusal(f"no committed file in {self.root} says how to run the tests", remedy)

    def _git(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        if not shutil.which("git"):
            raise _refusal("git is not on PATH", "Install it.")
        argv, env = ["git", "--no-optional-locks", *arguments], os.environ | {"LC_ALL": "C"}
        return subprocess.run(argv, cwd=self.root, env=env, capture_output=True)


def _is_qa_document(path: str) -> bool:
    is_markdown = path.endswith(".md") and not path.endswith("/README.md")
    return is_markdown and path.startswith(f"{_QA_DOCUMENTS}/")


def _first_agent() -> str:
    if found := next(filter(shutil.which, _HOSTS), None):
        return found
    remedy = (
        "Install Claude Code, Codex CLI or Gemini CLI, and log in to it.\n"
        "To write the manifest first, choose one with --agent."
    )
    raise _refusal(f"none of {', '.join(_HOSTS)} is on PATH", remedy)


def _project_name(root: Path) -> str:
    letters = "".join(
        each for each in unicodedata.normalize("NFKD", root.name) if not unicodedata.combining(each)
    )
    name = re.sub(r"[^A-Za-z0-9_.]+", "-", letters).strip("._-")[:60]
    if name and letters.isascii():
        return name
    # Names in another script must not all become the same project.
    return f"{name or 'project'}-{hashlib.sha256(os.fsencode(root.name)).hexdigest()[:6]}"


def _refusal(message: str, remedy: str) -> OrchestratorError:
    return OrchestratorError(Code.INVALID_ARGUMENT, message, remedy)
