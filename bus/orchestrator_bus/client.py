"""The blocking client that the command line and Python programs use."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self, TypeVar

import zmq

from orchestrator_bus import discovery, envelope, sockets
from orchestrator_bus.envelope import Header
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operation import Operation, Page, Reply

AnyPage = TypeVar("AnyPage", bound=Page)

_RETRY_SECS = 0.05
_STREAM_PATIENCE_SECS = 60.0


class Client:
    """A connection to the daemon, for use by one thread at a time.

    `socket` overrides discovery. A call gives up after `timeout` seconds, or once the broker or
    the service has been away for `patience` seconds. `start_daemon` is called when nothing
    listens, unless the socket was chosen by name.
    """

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        config: str | None = None,
        timeout: float = 60.0,
        patience: float = 3.0,
        start_daemon: Callable[[], None] | None = None,
    ) -> None:
        self.address = discovery.discover(socket, config)
        self.timeout = timeout
        self.patience = patience
        self._start_daemon = None if self.address.chosen else start_daemon
        self._token = None if socket else os.environ.get(discovery.TOKEN_VARIABLE)
        self._connection: _Connection | None = None
        self._has_connected = False

    def call(
        self,
        request: Operation[Reply],
        *,
        idempotency_key: str | None = None,
        reason: str | None = None,
        reason_code: str | None = None,
        request_id: str | None = None,
    ) -> Reply:
        """Send a request and return its reply, or raise OrchestratorError.

        The request is sent again, under the same key, if the broker or service restarts. To
        repeat a mutation safely from another process, pass the same `idempotency_key`.
        """
        header = self._header(request, request_id)
        if request.declaration.target:
            header["key"] = idempotency_key or header["id"]
            header["reason_code"] = reason_code or request.declaration.reason_code
        if reason:
            header["reason"] = reason
        return self._send_until_answered(header, request, self.patience)

    def stream(self, request: Operation[AnyPage]) -> Iterator[AnyPage]:
        """Yield the pages of an operation that is read by cursor, up to its last.

        The cursor is the only state, so a restart of the daemon loses and repeats nothing.
        """
        page = self.call(request)
        yield page
        while not page["done"]:
            request = replace(request, cursor=page["cursor"])  # type: ignore[type-var]
            page = self._send_until_answered(self._header(request), request, _STREAM_PATIENCE_SECS)
            yield page

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _header(self, request: Operation[Any], request_id: str | None = None) -> Header:
        header: Header = {
            "kind": "request",
            "op": request.declaration.name,
            "id": request_id or envelope.new_request_id(),
            "deadline": time.time() + self.timeout,
        }
        if self._token:
            header["token"] = self._token
        return header

    def _send_until_answered(
        self, header: Header, request: Operation[Reply], patience: float
    ) -> Reply:
        away_since = None
        maybe_done = False
        while True:
            try:
                reply: Reply = self._send(header, request)
                return reply
            except OrchestratorError as error:
                # A failing database settles a mutation only if no attempt has got through.
                is_outage = error.code == Code.SIDE_EFFECT_UNAVAILABLE
                if error.code not in _NO_ANSWER and not (
                    is_outage and (maybe_done or "key" not in header)
                ):
                    raise
                maybe_done |= error.code in (Code.OUTCOME_UNKNOWN, Code.DEADLINE_EXCEEDED)
                away_since = away_since or time.monotonic()
                if (
                    not self._has_connected
                    or time.monotonic() - away_since >= patience
                    or time.time() >= header["deadline"]
                ):
                    if maybe_done and "key" in header:
                        raise _outcome_unknown(header, error) from None
                    raise
            time.sleep(_RETRY_SECS)

    def _send(self, header: Header, request: Operation[Any]) -> Any:
        self._connection = self._connection or self._connect()
        try:
            reply = self._connection.exchange(header, request)
        except BaseException:
            self.close()  # Otherwise the request could still go out after we have given up.
            raise
        answer = envelope.decode_reply(*reply)
        self._start_daemon = None  # It has served us, so if it goes now, someone meant it to.
        return answer

    def _connect(self) -> "_Connection":
        path = self.address.socket
        if self._start_daemon and sockets.probe(path):
            self._start_daemon()
        attempts = discovery.CONNECT_ATTEMPTS
        while problem := sockets.probe(path):
            attempts -= 1
            # A refusal may come from a broker that is being restarted at this moment.
            if not attempts or not isinstance(problem, ConnectionRefusedError):
                raise discovery.explain(self.address, problem)
            time.sleep(0.25)
        self._has_connected = True
        return _Connection(sockets.endpoint(path))


_NO_ANSWER = (
    Code.NOT_CONNECTED,
    Code.SERVICE_UNAVAILABLE,
    Code.OUTCOME_UNKNOWN,
    Code.DEADLINE_EXCEEDED,
)


def _outcome_unknown(header: Header, cause: OrchestratorError) -> OrchestratorError:
    return OrchestratorError(
        Code.OUTCOME_UNKNOWN,
        f"{header['op']} may or may not have taken effect: {cause.message}",
        f"Repeat it with --idempotency-key {header['key']} and it takes effect only once.",
        request_id=header["id"],
    )


class _Connection:
    """One socket, given up at the first sign of trouble."""

    def __init__(self, endpoint: str) -> None:
        self._dealer = sockets.open_socket(zmq.DEALER)
        self._dealer.setsockopt(zmq.RECONNECT_IVL, -1)
        self._monitor = self._dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED)
        self._dealer.connect(endpoint)

    def exchange(self, header: Header, request: Operation[Any]) -> tuple[Header, bytes]:
        frames = envelope.encode(header | {"tag": 1}, request)
        try:
            self._dealer.send_multipart(frames, zmq.NOBLOCK)
        except zmq.Again:
            raise OrchestratorError(Code.SERVICE_UNAVAILABLE, "the broker is not running") from None
        wait = max(header["deadline"] - time.time(), 0)
        readable, _, _ = zmq.select([self._dealer, self._monitor], [], [], wait)
        if self._dealer in readable:
            head, body = self._dealer.recv_multipart()
            return envelope.read_header(head), body
        if readable:
            raise OrchestratorError(Code.OUTCOME_UNKNOWN, "the connection to the broker broke")
        raise OrchestratorError(
            Code.DEADLINE_EXCEEDED,
            f"the {request.declaration.service} did not answer in time",
            "See what is running with: orchestrator service list",
        )

    def close(self) -> None:
        self._dealer.disable_monitor()
        self._monitor.close(0)
        self._dealer.close()
