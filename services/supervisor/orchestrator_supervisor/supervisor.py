"""Starting the services, restarting any that dies, and stopping them in order.

The services are imported once and then forked, which is faster and shares their memory. That is
safe only while this process has no thread and no ZeroMQ context, so it never touches the bus.

Two pipes order the stop, even when this process is killed. Workers watch the first, which only
we hold open. The other services watch the second, which the workers hold open too; so those
stay until the last worker has drained and reported.
"""

import gc
import os
import select
import signal
import time
from dataclasses import dataclass, replace
from typing import NoReturn

import structlog

from orchestrator_bus.errors import OrchestratorError
from orchestrator_core.settings import Settings
from orchestrator_supervisor import host

log = structlog.get_logger()

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_STEADY_SECS = 2  # A service that lived this long is restarted at once.
_LONGEST_DELAY_SECS = 5
_STOP_MARGIN_SECS = 15
_REFUSED = 3  # The exit code of a service that said why it cannot start.


@dataclass
class Child:
    service: str
    instance: str
    pid: int | None = None
    started_at: float = 0
    start_at: float = 0
    quick_deaths: int = 0
    starts: int = 0


class Supervisor:
    def __init__(self, settings: Settings, pid_lock: int) -> None:
        self._settings = settings
        self._children = [Child(name, name) for name in host.ENTRY_POINTS if name != "worker"]
        self._children += [Child("worker", f"local-{n + 1}") for n in range(settings.workers)]
        self._workers_watch, self._workers_hold = os.pipe()
        self._others_watch, self._others_hold = os.pipe()
        self._signalled, notify = os.pipe()
        os.set_blocking(notify, False)
        self._ours = (pid_lock, self._workers_hold, self._signalled, notify)
        self._stopping = False
        self._exit_code = 0
        signal.set_wakeup_fd(notify, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in _STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self._begin_stop)

    def run(self) -> int:
        for service in host.ENTRY_POINTS:
            host.load(service)
        gc.freeze()  # Collections would otherwise write to, and so copy, the shared pages.
        log.info("daemon_started", pid=os.getpid(), data_dir=str(self._settings.data_dir.path))
        while not self._stopping:
            for child in self._children:
                if child.pid is None and child.start_at <= time.monotonic():
                    self._start(child)
            self._wait(min((c.start_at for c in self._children if c.pid is None), default=None))
        self._stop()
        return self._exit_code

    def _begin_stop(self, *_: object) -> None:
        self._stopping = True

    def _stop(self) -> None:
        log.info("daemon_stopping")
        os.close(self._workers_hold)
        os.close(self._others_hold)
        give_up = time.monotonic() + self._settings.drain_secs + _STOP_MARGIN_SECS
        while pids := [child.pid for child in self._children if child.pid]:
            is_late = time.monotonic() >= give_up
            for pid in pids if is_late else ():
                os.kill(pid, signal.SIGKILL)
            self._wait(None if is_late else give_up)
        log.info("daemon_stopped")

    def _wait(self, until: float | None) -> None:
        timeout = None if until is None else max(until - time.monotonic(), 0)
        if select.select([self._signalled], [], [], timeout)[0]:
            os.read(self._signalled, 4096)
        for child in self._children:
            if child.pid and (found := os.waitpid(child.pid, os.WNOHANG))[0]:
                self._note_exit(child, os.waitstatus_to_exitcode(found[1]))

    def _note_exit(self, child: Child, exit_code: int) -> None:
        child.pid, now = None, time.monotonic()
        if self._stopping:
            return
        if exit_code == _REFUSED and child.starts == 1:
            self._stopping, self._exit_code = True, 1  # Bad settings; trying again won't help.
        elif exit_code == 0 and child.service == "scheduler" and self._settings.on_demand:
            self._stopping = True  # It has found the daemon idle.
        else:
            is_quick = exit_code > 0 and now - child.started_at < _STEADY_SECS
            child.quick_deaths = child.quick_deaths + 1 if is_quick else 0
            delay = min(0.05 * (2 ** min(child.quick_deaths, 10) - 1), _LONGEST_DELAY_SECS)
            child.start_at = now + delay
            log.warning(
                "service_died", instance=child.instance, exit_code=exit_code, restart_in=delay
            )

    def _start(self, child: Child) -> None:
        child.started_at, child.starts = time.monotonic(), child.starts + 1
        child.pid = os.fork()
        if child.pid == 0:
            self._become(child)

    def _become(self, child: Child) -> NoReturn:
        exit_code = 1
        try:
            os.setsid()  # Ctrl-C is for us alone, so that the stop keeps its order.
            signal.set_wakeup_fd(-1)
            for number in (*_STOP_SIGNALS, signal.SIGCHLD):
                signal.signal(number, signal.SIG_DFL)
            is_worker = child.service == "worker"
            for descriptor in self._ours if is_worker else (*self._ours, self._others_hold):
                os.close(descriptor)
            lifeline = self._workers_watch if is_worker else self._others_watch
            host.run(child.service, replace(self._settings, instance=child.instance), lifeline)
            exit_code = 0
        except OrchestratorError as error:
            log.error("service_cannot_start", error=error.message, remedy=error.remedy)
            exit_code = _REFUSED
        except BaseException:
            log.exception("service_crashed")
        finally:
            os._exit(exit_code)
