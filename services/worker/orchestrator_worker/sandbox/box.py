"""One sandbox, around one `Launch`.

Make it on the event loop, `wrap` in a thread, and give the result to a slot. Once the processes
have ended, or if none was started, `close` it. `judge` then says why it failed.
"""

import asyncio
import os
import signal

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.sandbox import Denial, Profile, TrySandbox
from orchestrator_bus.operations.workers import Assignment, Exit, Result
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles, in_background
from orchestrator_worker.home import Home
from orchestrator_worker.launch import CannotStart, Launch, Reach
from orchestrator_worker.paths import printable
from orchestrator_worker.sandbox import aftermath, backend, denials, task_homes
from orchestrator_worker.sandbox.layout import Layout, Place
from orchestrator_worker.sandbox.proxy import Proxy
from orchestrator_worker.sandbox.watch import NOT_SET_UP, Confinement
from orchestrator_worker.slots import End


class Sandbox:
    def __init__(self, home: Home, profile: Profile, place: Place) -> None:
        self._home, self._profile, self._place = home, profile, place
        self._loop = asyncio.get_running_loop()
        self._stem = home.path / f"{aftermath.PREFIX}{os.urandom(8).hex()}"
        self._proxy: Proxy | None = None
        self._aftermath: aftermath.Aftermath | None = None
        self._lack: backend.Unenforceable | None = None
        self._unsettled: str | None = None
        self.kept_refs: list[str] = []

    @classmethod
    def for_run(cls, home: Home, assignment: Assignment) -> "Sandbox":
        assert assignment.sandbox
        ours = [f"{assignment.artifacts_dir}/{assignment.task}"]
        ours += [assignment.tickets.directory] if assignment.tickets else []
        paths = tuple(os.path.join(assignment.work_dir, each) for each in ours)
        worktrees = os.path.normpath(f"{assignment.artifacts_dir}/worktrees")
        origin = assignment.work_dir if assignment.worktree else None
        place = Place(assignment.directory, origin, paths, worktrees)
        return cls(home, assignment.sandbox, place)

    def make_directory(self) -> None:
        """A task's private one does not exist before its first step."""
        if self._profile.home:
            task_homes.make(self._profile.home, self._place.directory)

    def wrap(self, launch: Launch, reach: Reach, *, on_terminal: bool = False) -> Launch:
        """Raises CannotStart, and never returns a launch that would run on the host."""
        try:
            return self._wrap(launch, reach, on_terminal)
        except backend.Unenforceable as lack:
            self._lack = lack
            raise
        except OSError as error:
            message = f"[sandbox_path_invalid] {error}; check the profile's paths"
            raise CannotStart(printable(message)) from None

    async def close(self) -> None:
        if self._proxy:
            self._proxy.close()
        if self._aftermath:
            await asyncio.to_thread(self._settle, self._aftermath)
            if self._aftermath.loan:  # The next step need not wait for this.
                in_background(asyncio.to_thread(aftermath.discard, self._stem))

    def judge(self, result: Result, end: End | None, stderr: str) -> Denial | None:
        """Correct a result by what the sandbox knows. There is no `end` if nothing was started."""
        cause = end.cause if end else None
        if cause not in (None, NOT_SET_UP):  # The slot killed it.
            result.exit_code = 128 + signal.SIGKILL
        if cause == NOT_SET_UP and "bwrap: execvp" in stderr:
            result.exit_code = Exit.NOT_STARTED
            result.error = f"could not be started: {stderr.strip()[-300:]}"
        elif lack := self._lack or (backend.refused(stderr) if cause == NOT_SET_UP else None):
            result.exit_code, result.error = Exit.STALLED, str(lack)
            return Denial(lack.reason, None, stderr.strip())
        elif self._unsettled and result.exit_code != Exit.INTERRUPTED:
            result.exit_code, result.error = result.exit_code or 1, self._unsettled
        elif result.driver and result.exit_code and self._proxy and self._proxy.has_refused_all:
            # It never reached its model, and took that for a bad login or an outage.
            result.driver.reason = "error"
            result.error = denials.explain(
                found := Denial("network_allowlist_blocked", self._proxy.refused)
            )
            return found
        elif result.exit_code > 0 and (cause or not _is_explained(result)):
            refused = self._proxy.refused if self._proxy else None
            if denial := denials.find(self._profile, result.exit_code, stderr, cause, refused):
                result.error = denials.explain(denial)
            return denial
        return None

    def _wrap(self, launch: Launch, reach: Reach, on_terminal: bool) -> Launch:
        profile = self._profile
        bwrap, *options = backend.isolation(profile)
        before = (backend.terminal_taker() if on_terminal else []) + backend.limiter(profile)
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in launch.env.items()}
        layout = Layout(self._home, profile, self._place, given)
        layout.arrange(reach)
        env = task_homes.move_in(profile.home, layout) if profile.home else {}
        if "TMPDIR" in given and profile.fs_mode != "inherit":
            env.setdefault("TMPDIR", "/tmp")
        if trees := layout.writable_trees():
            self._aftermath = aftermath.Aftermath.prepare(layout, trees, self._stem)
        options += [*layout.mounts.options(), "--chdir", launch.cwd]
        if profile.network_mode == "allowlist":
            self._proxy = proxy = Proxy(profile.network_allowlist, self._stem.with_suffix(".sock"))
            self._loop.call_soon_threadsafe(proxy.open)
            options, before, env = options + proxy.options, proxy.opener + before, env | proxy.env
        scratch = ["/dev", *layout.mounts.of_kind("scratch")]
        return launch._replace(
            argv=[*map(os.fsencode, before), *launch.argv],
            env=launch.env | {os.fsencode(name): os.fsencode(text) for name, text in env.items()},
            confinement=Confinement(
                bwrap,
                [*map(os.fsencode, options)],
                [*map(os.fsencode, scratch)],
                profile.max_memory_mb,
                profile.max_processes,
            ),
        )

    def _settle(self, due: aftermath.Aftermath) -> None:
        try:
            self.kept_refs = due.settle(self._stem)
        except OrchestratorError as error:
            self._unsettled = (
                f"[{error.code}] its commits were not kept: {error.message}. {error.remedy}"
            )
        except (OSError, RecursionError) as error:
            self._unsettled = printable(f"what its sandbox left could not be put in order: {error}")


def _is_explained(result: Result) -> bool:
    """An agent is refused its telemetry on good days too, so its own account comes first."""
    return bool(result.driver and result.driver.reason not in ("error", "no_result"))


@handles(TrySandbox)
async def try_sandbox(_: object, call: Call, request: TrySandbox) -> str | None:
    try:
        await asyncio.to_thread(backend.try_out, request.profile)
    except backend.Unenforceable as lack:
        return str(lack)
    return None
