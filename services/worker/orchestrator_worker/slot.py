"""A slot: a small, long-lived process that runs one step at a time for its worker.

It adopts orphans, so "no child is left" proves that nothing of a step is left. When its worker
dies their socket closes, and the slot kills its step and exits.

    worker to slot: ["start", argv, env, cwd, stdin, timeout_secs, stall_secs, stop_signal,
                     confinement]
                    ["kill"]
                    ["hold", secs]: its timers stand still for that long from now
    slot to worker: [pid, pieces, end], where `end` is nil until it is a `slots.End`
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

import msgpack

from orchestrator_worker import processes
from orchestrator_worker.sandbox import watch

GRACE_SECS = 5  # From SIGTERM to SIGKILL.

_QUICK_MS = 10
_GATHER_SECS = 0.05  # A step that is over by then costs its worker one message.
_GATHER_BYTES = 2**20
_READ_BYTES = 2**16
_NEVER = float("inf")
# Python and `nohup` ignore some of these, and a step would inherit that.
_DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)


class Slot:
    def __init__(self, worker: int) -> None:
        self.worker = worker
        self.pack = msgpack.Packer().pack
        self.orders = msgpack.Unpacker()
        self.child_exited, notify = os.pipe()
        os.set_blocking(notify, False)
        signal.set_wakeup_fd(notify, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.poll = select.poll()
        self.poll.register(self.worker, select.POLLIN)
        self.poll.register(self.child_exited, select.POLLIN)

    def serve(self) -> NoReturn:
        while True:
            self.listen()
            for order, *arguments in self.orders:
                if order == "start":  # A "kill" here was meant for a step that has ended.
                    Step(self).run(*arguments)
                elif order == "start_on_terminal":
                    TerminalStep(self).run(*arguments)

    def listen(self) -> None:
        try:
            data = os.read(self.worker, _READ_BYTES)
        except OSError:
            data = b""
        if not data:
            self.die()
        self.orders.feed(data)

    def tell(self, *message: Any) -> None:
        data = memoryview(self.pack(message))
        try:
            while data:
                data = data[os.write(self.worker, data) :]
        except OSError:
            self.die()

    def die(self) -> NoReturn:
        give_up = time.monotonic() + GRACE_SECS
        while _reap({}) and time.monotonic() < give_up:
            processes.signal_descendants(signal.SIGKILL)
            time.sleep(0.005)
        os._exit(0)


class Step:
    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self.pid = 0
        self.pipes: dict[int, str] = {}
        self.is_polled = False
        self.pieces: list[tuple[str, float, bytearray]] = []
        self.gathered = 0
        self.started = self.last_output = time.monotonic()
        self.tell_at = self.started + _GATHER_SECS
        self.kill_at = _NEVER
        self.stop_signal: int = signal.SIGTERM
        self.held_secs = self.held_until = 0.0
        self.ending: str | None = None
        self.statuses: dict[int, int] = {}
        self.sandbox: watch.Watch | None = None
        self.sample_at = _NEVER
        self.excess: str | None = None

    def run(
        self,
        argv: list[bytes],
        env: dict[bytes, bytes],
        cwd: str,
        stdin: str,
        timeout_secs: float,
        stall_secs: float,
        stop_signal: int,
        confinement: list[Any] | None,
    ) -> None:
        error, is_clean, self.stop_signal = None, True, stop_signal
        try:
            if confinement:
                self.sandbox = watch.Watch(watch.Confinement(*confinement))
                argv, env = self.sandbox.command(argv, env)
                self.sample_at = (
                    self.started + watch.SAMPLE_SECS if self.sandbox.has_limits else _NEVER
                )
            self._spawn(argv, env, cwd, stdin)
        except (OSError, ValueError) as problem:
            error = str(problem)
        else:
            is_clean = self._watch(timeout_secs, stall_secs)
        for pipe in list(self.pipes):
            os.set_blocking(pipe, False)
            while is_clean and self._read(pipe):
                pass
            self._close(pipe)
        status = self.statuses.get(self.pid)
        exit_code = None if status is None else os.waitstatus_to_exitcode(status)
        duration_ms = int(1000 * (time.monotonic() - self.started))
        end = (self.ending or "exited", exit_code, error, duration_ms, is_clean)
        if self.sandbox:
            is_set_up = self.sandbox.close() or exit_code != 1
            self.slot.tell(
                self.pid, self.pieces, (*end, self.excess if is_set_up else watch.NOT_SET_UP)
            )
        else:
            self.slot.tell(self.pid, self.pieces, end)

    def _spawn(self, argv: list[bytes], env: dict[bytes, bytes], cwd: str, stdin: str) -> None:
        actions: list[Any] = []
        try:
            # To open a named pipe would otherwise wait for a worker that may have just died.
            actions.append((os.POSIX_SPAWN_DUP2, os.open(stdin, os.O_RDONLY | os.O_NONBLOCK), 0))
            os.set_blocking(actions[0][1], True)
            for number, stream in ((1, "stdout"), (2, "stderr")):
                ours, theirs = os.pipe()
                self.pipes[ours] = stream
                actions.append((os.POSIX_SPAWN_DUP2, theirs, number))
            os.chdir(cwd)
            self.pid = os.posix_spawnp(
                argv[0], argv, env, file_actions=actions, setpgroup=0, setsigdef=_DEFAULT_SIGNALS
            )
        finally:
            os.chdir("/")
            for action in actions:
                os.close(action[1])

    def _watch(self, timeout_secs: float, stall_secs: float) -> bool:
        """Return once no descendant is left: True, or False if one cannot be killed."""
        slot = self.slot
        # The pipes hold a quick step's output, so its exit is all that needs to wake us.
        if slot.poll.poll(_QUICK_MS) == [(slot.child_exited, select.POLLIN)] and self._is_over():
            return True
        for pipe in self.pipes:
            slot.poll.register(pipe, select.POLLIN)
        self.is_polled = True
        while True:
            now = time.monotonic()
            must_stop = self._take_orders(now)
            timeout_at = self.started + self.held_secs + timeout_secs
            stall_at = max(self.last_output, self.held_until) + stall_secs
            if self.pid in self.statuses:
                self._terminate("exited", now)  # What it left behind.
            elif must_stop:
                self._terminate("interrupted", now)
            elif now >= min(timeout_at, stall_at):
                self._terminate("timed_out" if now >= timeout_at else "stalled", now)
            elif now >= self.sample_at:
                self._sample(now)
            if now >= self.kill_at:
                if now >= self.kill_at + GRACE_SECS:
                    return False
                processes.signal_descendants(signal.SIGKILL)
            if now >= self.tell_at or self.gathered >= _GATHER_BYTES:
                self._tell_running()
            wake_at = (
                max(self.kill_at, now + 0.01)
                if self.ending
                else min(timeout_at, stall_at, self.sample_at)
            )
            wait_secs = min(max(min(wake_at, self.tell_at) - now, 0), 3600)
            for descriptor, _ in slot.poll.poll(1000 * wait_secs):
                if descriptor == slot.worker:
                    slot.listen()
                elif descriptor == slot.child_exited:
                    if self._is_over():
                        return True
                else:
                    self._read(descriptor)

    def _take_orders(self, now: float) -> bool:
        """Say whether the step is to be killed."""
        for order, *arguments in self.slot.orders:
            if order == "kill":
                return True
            until = now + arguments[0]
            self.held_secs += until - max(self.held_until, now)
            self.held_until = until
        return False

    def _terminate(self, ending: str, now: float) -> None:
        if self.ending is None:
            self.ending, self.kill_at = ending, now + GRACE_SECS
            number = signal.SIGTERM if ending == "exited" else self.stop_signal
            if not self.sandbox:
                processes.signal_descendants(number)
            elif not self._signal_inside(number) and ending != "exited":
                self.kill_at = now  # It is still being set up, and must not begin.

    def _signal_inside(self, number: int) -> bool:
        """Bubblewrap is left out: it would die at once, and take the exit code with it."""
        pids = watch.inside(self.pid)
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, number)
        return bool(pids)

    def _sample(self, now: float) -> None:
        assert self.sandbox
        self.sample_at = now + watch.SAMPLE_SECS
        if not self.ending and (excess := self.sandbox.excess(self.pid)):
            self.excess, self.ending, self.kill_at = excess, "exited", now

    def _is_over(self) -> bool:
        os.read(self.slot.child_exited, 4096)
        if _reap(self.statuses):
            return False
        if sys.platform != "linux":  # Orphans are not ours there; their group is all we have.
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        return True

    def _read(self, pipe: int) -> bool:
        try:
            data = os.read(pipe, _READ_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._close(pipe)
            return False
        stream = self.pipes[pipe]
        if not self.pieces or self.pieces[-1][0] != stream:
            self.pieces.append((stream, time.time(), bytearray()))
        self.pieces[-1][2].extend(data)
        self.gathered += len(data)
        self.last_output = time.monotonic()
        self.tell_at = min(self.tell_at, self.last_output + _GATHER_SECS)
        return True

    def _tell_running(self) -> None:
        began = time.monotonic()
        self.slot.tell(self.pid, self.pieces, None)
        self.last_output += time.monotonic() - began  # Waiting for the worker is not a stall.
        self.pieces, self.gathered, self.tell_at = [], 0, _NEVER

    def _close(self, pipe: int) -> None:
        if self.pipes.pop(pipe, None):
            if self.is_polled:
                self.slot.poll.unregister(pipe)
            os.close(pipe)


class TerminalStep(Step):
    """Its `stdin` names a terminal, whose other end the worker reads and writes."""

    def _spawn(self, argv: list[bytes], env: dict[bytes, bytes], cwd: str, stdin: str) -> None:
        # The first terminal that the leader of a session opens becomes its controlling one.
        # In a sandbox that is left to the command.
        flags = os.O_RDWR | (os.O_NOCTTY if self.sandbox else 0)
        actions: list[Any] = [(os.POSIX_SPAWN_OPEN, 0, stdin, flags, 0)]
        actions += [(os.POSIX_SPAWN_DUP2, 0, number) for number in (1, 2)]
        self.tell_at = self.started
        try:
            os.chdir(cwd)
            self.pid = os.posix_spawnp(
                argv[0], argv, env, file_actions=actions, setsid=True, setsigdef=_DEFAULT_SIGNALS
            )
        finally:
            os.chdir("/")


def _reap(statuses: dict[int, int]) -> bool:
    """Collect the children that have exited, and say whether any is left."""
    try:
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            statuses.setdefault(*found)
    except ChildProcessError:
        return False
    return True
