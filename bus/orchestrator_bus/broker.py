"""The broker routes by operation and says who is calling. It keeps nothing on disk.

Clients, workers and services each have a door of their own, and the door decides what a
connection may be: a client cannot become a service by anything that it sends.
"""

import asyncio
import os
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import structlog
import zmq

from orchestrator_bus import envelope, operations, sockets
from orchestrator_bus.access import ROLES, Access, Caller, covers
from orchestrator_bus.channel import Channel
from orchestrator_bus.data_dir import DataDir
from orchestrator_bus.envelope import Frames, Header
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.local_role import LocalRole
from orchestrator_bus.operation import Declaration
from orchestrator_bus.operations.audit import RecordCall
from orchestrator_bus.operations.broker import Presence, Register, ServiceInfo
from orchestrator_bus.version import VERSION

log = structlog.get_logger()


@dataclass(eq=False)
class Peer:
    door: "Door"
    route: bytes
    uid: int
    registration: Register | None = None
    serving: set[int] = field(default_factory=set)  # Tags of the requests that it must answer.

    def send(self, frames: Frames) -> bool:
        return self.door.channel.send((self.route, *frames))


class Asked(NamedTuple):
    """A request on its way, and where its answer goes."""

    peer: Peer
    header: Header


class Door:
    """One listening socket and the peers that came in through it."""

    def __init__(self, broker: "Broker", path: Path, access: Access | None) -> None:
        self.access = access  # None for clients, whose role can change while they are connected.
        self.peers: dict[bytes, Peer] = {}
        self.last_departure = time.monotonic()
        self._broker = broker
        self._path = path
        self._by_descriptor: dict[int, list[Peer]] = {}
        router = sockets.open_socket(zmq.ROUTER)
        self._monitor = Channel(router.get_monitor_socket(zmq.EVENT_DISCONNECTED), self._departed)
        self.channel = Channel(router, self._receive)
        sockets.bind(router, path)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self.channel.socket.disable_monitor()
        self._monitor.close()
        self.channel.close()

    def _receive(self, frames: list[zmq.Frame]) -> None:
        route, first, *rest = frames
        peer = self.peers.get(route.bytes) or self._admit(route.bytes, first)
        self._broker.receive(peer, first.bytes, [frame.bytes for frame in rest])

    def _admit(self, route: bytes, frame: zmq.Frame) -> Peer:
        self._monitor.drain()  # The last user of this descriptor has to be gone first.
        peer = self.peers[route] = Peer(self, route, sockets.peer_uid(frame))
        self._by_descriptor.setdefault(int(frame.get(zmq.SRCFD)), []).append(peer)
        return peer

    def _departed(self, frames: list[zmq.Frame]) -> None:
        _, descriptor = sockets.read_event(frames)
        for peer in self._by_descriptor.pop(descriptor, ()):
            # Its last words may still be queued, and must be heard as its own.
            asyncio.get_running_loop().call_soon(self._forget, peer)

    def _forget(self, peer: Peer) -> None:
        self.channel.drain()
        del self.peers[peer.route]
        self.last_departure = time.monotonic()
        self._broker.drop(peer)


class Broker:
    def __init__(self, data_dir: DataDir, local_role: LocalRole) -> None:
        self._operations = operations.load_all()
        self._local_role = local_role
        self._uid = os.geteuid()
        self._tags = count(1)
        self._asked: dict[int, Asked] = {}
        self._registered: dict[tuple[str, str], Peer] = {}
        self._own: dict[str, Callable[[Peer, bytes], Any]] = {
            "broker.register": self._register,
            "broker.ping": self._ping,
            "service.list": self._list_services,
        }
        self._clients = Door(self, data_dir.client_socket, None)
        self._doors = [
            self._clients,
            Door(self, data_dir.worker_socket, Access.WORKER),
            Door(self, data_dir.service_socket, Access.SERVICE),
        ]

    def close(self) -> None:
        for door in self._doors:
            door.close()

    def receive(self, peer: Peer, head: bytes, rest: list[bytes]) -> None:
        header: Header = {"tag": 0}
        try:
            header = envelope.read_header(head)
            if peer.uid != self._uid:
                raise OrchestratorError(
                    Code.AUTHORIZATION_DENIED,
                    f"the local socket admits only uid {self._uid}, and you are uid {peer.uid}",
                    "Run the command as the user who runs the daemon.",
                )
            if len(rest) != 1:
                raise OrchestratorError(Code.PROTOCOL_ERROR, "a message is a header and a body")
            if header.get("kind") in ("reply", "error"):
                self._answer(peer, header, rest[0])
            else:
                self._route(peer, header, rest[0])
        except OrchestratorError as error:
            if "tag" in header:
                peer.send(envelope.encode_error(header, error))

    def drop(self, peer: Peer) -> None:
        """Fail what a departed peer left unanswered, and tell the others."""
        if not (gone := peer.registration):
            return
        peer.registration = None
        del self._registered[gone.name, gone.instance]
        while peer.serving:
            asked = self._asked.pop(peer.serving.pop())
            error = OrchestratorError(Code.OUTCOME_UNKNOWN, f"the {gone.name} stopped mid-request")
            asked.peer.send(envelope.encode_error(asked.header, error))
        self._announce(gone, present=False)

    def _route(self, peer: Peer, header: Header, body: bytes) -> None:
        envelope.check_request(header)
        operation = self._operations.get(header.get("op", ""))
        if operation is None:
            raise OrchestratorError(
                Code.PROTOCOL_ERROR,
                f"there is no operation {header.get('op')!r:.80}",
                "Install the same version of Agent Orchestrator on both sides.",
            )
        declaration = operation.declaration
        caller = self._identify(peer, header)
        asked, is_own = Asked(peer, header), declaration.service == "broker"
        is_for_clients = declaration.access in ROLES
        if is_for_clients:
            is_watched = caller.access in ROLES and self._local_role.get().audit_all_reads
            header["watched"] = peer.route.hex() if is_watched else ""
        # Any other call is refused by its service, which knows what to file the denial under.
        if is_own or not is_for_clients:
            try:
                declaration.check_access(caller)
            except OrchestratorError:
                if self._have_recorded(asked, caller):
                    return
                raise
        if not is_own:
            self._forward(asked, declaration, caller, body)
            return
        reply = self._own[declaration.name](peer, body)
        if is_for_clients and header["watched"]:
            one_way = header.copy()
            one_way.pop("tag", None)
            self._have_recorded(Asked(peer, one_way), caller)
        peer.send(envelope.encode({"kind": "reply", "tag": header.get("tag", 0)}, reply))

    def _have_recorded(self, asked: Asked, caller: Caller) -> bool:
        """Hand a call over to auditd, and say whether it is there to take it."""
        body = envelope.pack(RecordCall(operation=asked.header["op"]))
        header = asked.header | {"op": RecordCall.declaration.name, "to": "auditd"}
        with suppress(OrchestratorError):
            self._forward(Asked(asked.peer, header), RecordCall.declaration, caller, body)
            return True
        return False

    def _forward(self, asked: Asked, declaration: Declaration, caller: Caller, body: bytes) -> None:
        service = declaration.service
        server = self._registered.get((service, asked.header.get("to", service)))
        tag = next(self._tags)
        header = asked.header | {"kind": "request", "caller": list(caller)}
        if "tag" in header:
            header["tag"] = tag
        if server is None or not server.send((envelope.seal(header), body)):
            raise OrchestratorError(
                Code.SERVICE_UNAVAILABLE,
                f"the {service} is {'not taking requests' if server else 'not running'}",
                f"See `orchestrator service list`; start it alone with `orchestratord {service}`.",
            )
        if "tag" in header:
            self._asked[tag] = asked
            server.serving.add(tag)

    def _answer(self, peer: Peer, header: Header, body: bytes) -> None:
        tag = header.get("tag", 0)
        if tag in peer.serving:
            peer.serving.remove(tag)
            asked = self._asked.pop(tag)
            asked.peer.send((envelope.seal(header | {"tag": asked.header["tag"]}), body))

    def _identify(self, peer: Peer, header: Header) -> Caller:
        if peer.door.access is None:
            return Caller(f"uid:{peer.uid}", self._local_role.get().max_role)
        if peer.registration is None:
            if header["op"] != Register.declaration.name:
                raise OrchestratorError(Code.SERVICE_UNAVAILABLE, "the caller is not registered")
            return Caller("unregistered", Access.SERVICE)
        match header.get("run"):
            case [str(run), str(project), only_task] if peer.door.access == Access.WORKER:
                # A step never holds more than an operator, or than the person at the socket.
                trusted = covers(self._local_role.get().max_role, Access.OPERATOR)
                role = Access.OPERATOR if trusted else Access.READ_ONLY
                return Caller(f"run:{run}", role, project=project, only_task=only_task)
        return Caller(peer.registration.instance, peer.door.access)

    def _register(self, peer: Peer, body: bytes) -> None:
        try:
            registration = Register(**envelope.unpack(body))
            key = (registration.name, registration.instance)
            earlier = self._registered.get(key)
        except (TypeError, ValueError):
            raise OrchestratorError(Code.PROTOCOL_ERROR, "the registration is malformed") from None
        if (registration.name == "worker") != (peer.door.access == Access.WORKER):
            refusal = f"a {peer.door.access} cannot register as {registration.name}"
            raise OrchestratorError(Code.AUTHORIZATION_DENIED, refusal)
        # Each instance holds a lock on its name, so an earlier holder is dead.
        self.drop(earlier or peer)
        peer.registration = registration
        self._registered[key] = peer
        self._announce(registration, present=True)

    def _announce(self, about: Register, *, present: bool) -> None:
        log.info("peer_joined" if present else "peer_left", instance=about.instance)
        presence = Presence(name=about.name, instance=about.instance, present=present)
        frames = envelope.encode({"kind": "notice"}, presence)
        for (name, instance), peer in self._registered.items():
            # Workers have no interest in each other.
            if name != "worker" or about.name != "worker" or instance == about.instance:
                peer.send(frames)

    def _ping(self, _peer: Peer, _body: bytes) -> float:
        return 0.0 if self._clients.peers else time.monotonic() - self._clients.last_departure

    def _list_services(self, _peer: Peer, _body: bytes) -> list[ServiceInfo]:
        me = Register(
            name="broker", instance="broker", host=platform.node(), pid=os.getpid(), version=VERSION
        )
        others = [self._registered[key].registration for key in sorted(self._registered)]
        # A service registers only once it can serve, so whatever is listed is ready.
        return [ServiceInfo(**vars(each), ready=True) for each in (me, *others) if each]  # type: ignore[typeddict-item]
