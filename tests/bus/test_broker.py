import json
import os
import stat
import time

import msgpack
import pytest
from pydantic import TypeAdapter

from orchestrator_bus import OrchestratorError, envelope, operations
from orchestrator_bus.access import ROLES
from orchestrator_bus.operations.broker import ListServices, Register
from orchestrator_bus.operations.resources import ApplyManifest
from orchestrator_bus.operations.tasks import ListTasks
from support.examples import example
from support.install import resource
from support.wire import exchange, head

EMPTY = msgpack.packb({})


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        ([b"\xc1 not msgpack", EMPTY], "protocol_error"),
        ([head("task.list")], "protocol_error"),
        ([head("task.list"), EMPTY, EMPTY], "protocol_error"),
        ([head("task.list", deadline="soon"), EMPTY], "protocol_error"),
        ([head("task.list", v=2), EMPTY], "protocol_error"),
        ([head("no.such_operation"), EMPTY], "protocol_error"),
        ([head("task.list"), b"\xc1"], "protocol_error"),
        ([head("task.list", id="has space"), EMPTY], "invalid_argument"),
        ([head("task.list"), msgpack.packb({"limit": "many"})], "invalid_argument"),
        ([head("task.list"), msgpack.packb({"unknown": 1})], "invalid_argument"),
        ([head("task.list", deadline=time.time() - 60), EMPTY], "deadline_exceeded"),
        ([head("task.list", to="nobody"), EMPTY], "service_unavailable"),
    ],
)
def test_a_bad_message_is_refused_and_the_bus_goes_on(daemon, frames, code):
    kind, body = exchange(daemon.data.client_socket, *frames)

    assert (kind, body["code"]) == ("error", code)
    assert "tasks" in daemon.client.call(ListTasks())


def test_a_client_may_call_nothing_that_is_for_services_or_workers(daemon):
    internal = [
        name for name, each in operations.load_all().items() if each.declaration.access not in ROLES
    ]
    assert "broker.register" in internal

    for name in internal:
        claims = {"caller": ["scheduler", "service"], "run": ["a", "b", None]}
        _, body = exchange(daemon.data.client_socket, head(name, **claims), EMPTY)
        assert body["code"] == "authorization_denied"


def test_a_worker_cannot_register_as_the_scheduler(daemon):
    posing = Register(name="scheduler", instance="scheduler", host="h", pid=1, version="0")

    _, body = exchange(daemon.data.worker_socket, head("broker.register"), envelope.pack(posing))

    assert body["code"] == "authorization_denied"
    assert daemon.pid("scheduler") != 1


def test_the_data_directory_and_socket_are_private(daemon):
    assert stat.S_IMODE(daemon.data.path.stat().st_mode) == 0o700
    assert stat.S_IMODE(daemon.data.client_socket.stat().st_mode) == 0o600


ANOTHER_USER = """
import os, sys
from orchestrator_bus import Client
from orchestrator_bus.operations.broker import ListServices
import zmq.utils.monitor
os.chdir(sys.argv[1])
os.setuid(65534)
try:
    Client("orchestrator.sock").call(ListServices())
except Exception as error:
    print(error)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_is_refused_even_if_the_socket_is_opened_up(install):
    install.start()
    attempt = ("python", "-c", ANOTHER_USER, install.data.path)
    assert "permission denied" in install.run(*attempt).stdout

    install.data.path.chmod(0o755)
    install.data.client_socket.chmod(0o777)

    assert "admits only uid 0, and you are uid 65534" in install.run(*attempt).stdout


def test_roles_follow_the_policy_file_without_a_restart(install):
    policy = json.dumps(resource("RuntimePolicy", "default", resume={"auto": False})).encode()
    apply = ApplyManifest(manifest=policy, project="_system")
    install.start()

    with pytest.raises(OrchestratorError) as denied:
        install.client.call(apply)
    assert "needs the role admin" in denied.value.message
    assert "set-local-role admin" in denied.value.remedy

    assert install.run("orchestratord", "control-plane", "set-local-role", "admin").returncode == 0
    assert install.client.call(apply)["changes"][0]["action"] == "created"

    (install.data.control_plane / "uds-policy.yaml").write_text("max_role: [broken")
    assert "holds read_only" in install.fails("init")
    assert install.client.call(ListServices())


@pytest.mark.parametrize("name", sorted(operations.load_all()))
def test_a_valid_request_can_be_made_from_any_declaration(name):
    operation = operations.load_all()[name]
    sent = envelope.unpack(envelope.pack(example(operation)))

    assert isinstance(TypeAdapter(operation).validate_python(sent), operation)
