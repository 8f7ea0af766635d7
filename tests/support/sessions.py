"""A `tty` step's session, driven with the Python client."""

import json
import sys

from orchestrator_bus.operations.resources import ApplyManifest
from orchestrator_bus.operations.sessions import (
    AttachWriter,
    CloseSession,
    GetSession,
    ListSessions,
    ReadTranscript,
    SendInput,
)
from support.install import resource, wait_for

PYTHON = f"{sys.executable} -q -i"


def set_flags(install, **flags):
    manifest = json.dumps(resource("RuntimePolicy", "default", **flags)).encode()
    install.client.call(ApplyManifest(manifest=manifest, project="_system"))


class Session:
    def __init__(self, project, task):
        self.project, self.task, self.call = project, task, project.call
        self.id = wait_for(self._opened)["session_id"]

    @classmethod
    def open(cls, project, command, *, workflow="default", spec=None, **step):
        steps = [{"id": "repl", "tty": True, "command": command, **step}]
        project.apply(resource("Workflow", workflow, steps=steps, **(spec or {})))
        return cls(project, project.create(workflow=workflow))

    def _opened(self):
        found = self.call(ListSessions(task=self.task))["sessions"]
        return found and found[0]["state"] != "opening" and found[0]

    def info(self):
        return self.call(GetSession(session=self.id))

    def becomes(self, state):
        return wait_for(lambda: (info := self.info())["state"] == state and info)

    def attach(self, client_id="a"):
        token = self.call(AttachWriter(session=self.id, client_id=client_id))["fencing_token"]
        self.lease = {"session": self.id, "client_id": client_id, "fencing_token": token}
        return self

    def send(self, text, key=None, **fields):
        request = SendInput(**self.lease | fields, data=text.encode())
        return self.call(request, idempotency_key=key)

    def close(self, **fields):
        return self.call(CloseSession(session=self.id, **fields), reason="done")

    def pages(self, **fields):
        return list(self.project.install.client.stream(ReadTranscript(session=self.id, **fields)))

    def text(self, **fields):
        return b"".join(page["data"] for page in self.pages(**fields)).decode()

    def shows(self, wanted):
        return wait_for(lambda: wanted in (text := self.text()) and text)

    def events(self):
        """Oldest first, as (type, payload)."""
        found = self.project.install.json("event", "list", "--task", self.task, "-l", 9999)
        return [(each["event_type"], each["payload"]) for each in reversed(found)]

    def history(self):
        return [kind[8:] for kind, _ in self.events() if kind.startswith("session_")]

    def finish(self):
        """The task's status, and its step's last event."""
        status = self.project.wait(self.task)["status"]
        return status, [payload for kind, payload in self.events() if kind == "step_finished"][-1]
