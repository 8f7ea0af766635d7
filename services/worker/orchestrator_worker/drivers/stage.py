"""Setting an agent program up for one run: its environment, its files and its state directory.

On the host it uses the user's own state directory, so that their login works. With a key of its
own, or in a sandbox, it has one that is private to the task. A sandbox has the login mounted
there, and so can neither read the user's other conversations nor leave them a hook.
"""

import os
import shlex
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from orchestrator_bus.operations.workers import SHOWN_COMMAND_CHARACTERS, Assignment
from orchestrator_core.redaction import redact
from orchestrator_core.shell import MAX_VALUE_BYTES
from orchestrator_worker import launch
from orchestrator_worker.drivers import programs
from orchestrator_worker.drivers.program import SessionGone, Setting, ToolServer
from orchestrator_worker.home import Home
from orchestrator_worker.launch import CannotStart, Launch, Mount, Reach
from orchestrator_worker.spills import Spills

_PASSED_ON = (*launch.NETWORK_VARIABLES, "GOOGLE_CLOUD_PROJECT")
_INDEXES = shutil.ignore_patterns("*.sqlite*")  # Codex's hold absolute paths, and it remakes them.
_CUT_SHORT = """

An earlier attempt at this was cut short, and may have changed files. \
See what is done already, and go on from there."""


class Stage:
    def __init__(self, assignment: Assignment, home: Home) -> None:
        assert assignment.agent and assignment.agent.driver
        self._assignment, self._agent, self._home = assignment, assignment.agent, home
        self.call = call = assignment.agent.driver
        self.program = programs.PROGRAMS[call.provider](call)
        self.files = home.path / assignment.run
        self.prompt = ""
        self.hidden = [call.session.id] if call.session else []  # Besides the run's secrets.
        self.reach = Reach()
        self._state: Path | None = None
        self._login: tuple[Path, int] | None = None  # The file that is mounted, and its inode.

    def prepare(self, token: str, tools: ToolServer | None = None) -> tuple[Launch, str]:
        """What to start, and the command as people will see it."""
        assignment, program = self._assignment, self.program
        names = (*_PASSED_ON, program.state_variable)
        added = {name: os.environ[name] for name in names if name in os.environ} | self._agent.env
        own = self._home.step_env(token)
        encoded = launch.environment(assignment, added, own, self._home.tools)
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in encoded.items()}
        cwd, executable = launch.directory(assignment), self._find_program(env)
        self.prompt = self._render_prompt()
        self.hidden += [env[name] for name in program.keys if name in env]
        self.files.mkdir(mode=0o700, exist_ok=True)
        setting = Setting(cwd, env, self.files, *self._state_directories(env), tools)
        setting.opening = self.prompt if assignment.tty_step else None
        self._state = setting.state
        argv = [executable, *program.arguments(setting)]
        self.reach = self._reach(setting, executable)
        prepared = Launch(
            argv=[os.fsencode(word) for word in argv],
            env={os.fsencode(name): os.fsencode(value) for name, value in env.items()},
            cwd=cwd,
            stdin=os.devnull,
            timeout_secs=assignment.timeout_secs,
            stall_secs=assignment.stall_timeout_secs,
            # On this Claude Code still says what it has spent.
            stop_signal=signal.SIGINT
            if program.converses and not setting.opening
            else signal.SIGTERM,
        )
        return prepared, self.mask(
            shlex.join([self.call.binary, *argv[1:]]), SHOWN_COMMAND_CHARACTERS
        )

    def mask(self, text: str, most: int) -> str:
        """Secrets go before the cut, which could leave half of one."""
        secrets = [
            *self._assignment.secrets,
            *self.hidden,
            *filter(None, [self.program.session_id]),
        ]
        head = text[: most + MAX_VALUE_BYTES].encode(errors="replace").decode()
        masked = redact(head, self._assignment.runner.redaction_patterns, secrets).encode()
        is_whole = len(masked) <= most and len(head) == len(text)
        return masked.decode() if is_whole else masked[: most - 3].decode(errors="ignore") + "…"

    @property
    def has_stale_login(self) -> bool:
        """Whether the user's own program has renewed the login behind the sandbox's mount."""
        return bool(self._login and self._login[1] != _inode(self._login[0]))

    def recount(self) -> None:
        if self._state and self.program.session_id and self.program.usage is None:
            with suppress(OSError, SessionGone, ValueError):
                self.program.recount(self._state)

    def clear(self) -> None:
        shutil.rmtree(self.files, ignore_errors=True)

    def _find_program(self, env: dict[str, str]) -> str:
        # Not among the worktree's own programs, where an agent could have put one.
        path = env.get(launch.HOST_PATH_VARIABLE, env["PATH"])
        if found := programs.find(self.call.binary, path):
            return os.path.abspath(found)
        remedy = f"{programs.how_to_install(type(self.program))}, or set driver.binary"
        raise CannotStart(f"[agent_program_missing] {self.call.binary} is not on PATH. {remedy}")

    def _render_prompt(self) -> str:
        assignment, agent = self._assignment, self._agent
        prompt = launch.render_prompt(assignment, agent, Spills(assignment))
        if not prompt.strip() and not assignment.tty_step:
            remedy = "Give the task a --goal, or the step a template"
            raise CannotStart(f"[prompt_empty] the agent would be asked nothing. {remedy}")
        if assignment.tty_step and len(prompt.encode()) > MAX_VALUE_BYTES:
            limit = f"on a terminal a prompt takes at most {MAX_VALUE_BYTES >> 10} KiB"
            raise CannotStart(f"[prompt_too_large] {limit}; shorten it")
        # A template may be a slash command, and a value must not become one.
        is_mistakable = prompt.lstrip().startswith(("/", "!")) and agent.prompt[:1] not in "/!"
        prompt = f"Task: {prompt}" if is_mistakable else prompt
        return prompt + _CUT_SHORT if self.call.was_cut_short else prompt

    def _state_directories(self, env: dict[str, str]) -> tuple[Path, Path]:
        """The one to use, and the user's own."""
        program = self.program
        own = program.own_state(env.get(program.state_variable), Path(env.get("HOME", "~")))
        if not (self._has_key(env) or self.call.is_sandboxed or program.needs_private_state):
            return own, own
        # What a sandboxed run leaves in its settings must not reach a run on the host.
        name = self.call.provider + "-sandboxed" * self.call.is_sandboxed
        private = self._task_state() / name
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
        env[program.state_variable] = str(private)
        return private, own

    def _task_state(self) -> Path:
        """It begins as a copy, so that each task's sessions change and go with that task alone."""
        state, forebear = self._home.agent_state(self._assignment.task), self.call.forebear
        if forebear and not state.exists():
            copy = state.with_name(f"{state.name}.{self._assignment.run}")
            with suppress(OSError):  # A session that is then missing is dealt with as any other.
                shutil.copytree(
                    self._home.agent_state(forebear), copy, symlinks=True, ignore=_INDEXES
                )
            with suppress(OSError):  # A run beside this one was first.
                copy.rename(state)
            shutil.rmtree(copy, ignore_errors=True)
        return state

    def _has_key(self, env: dict[str, str]) -> bool:
        return any(name in env for name in self.program.keys)

    def _reach(self, setting: Setting, executable: str) -> Reach:
        program, own, mounts = self.program, setting.own_state, list[Mount]()
        if self.call.is_sandboxed and not self._has_key(setting.env):
            for name in filter(None, (program.login_file, *program.settings)):
                if (own / name).exists():
                    is_login = name == program.login_file
                    mounts.append(Mount(str(own / name), str(setting.state / name), is_login))
                    self._login = (own / name, _inode(own / name)) if is_login else self._login
        certificates = (setting.env.get(e) for e in ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"))
        readable = (executable, _installation(executable), *filter(None, certificates))
        return Reach(readable, (str(self.files), str(setting.state)), tuple(mounts))


def _installation(executable: str) -> str:
    """An npm package has the rest of its program in the packages beside it."""
    real = os.path.realpath(executable)
    packages, found, _ = real.partition("/node_modules/")
    return packages + found


def _inode(path: Path) -> int:
    return path.stat().st_ino if path.exists() else 0
