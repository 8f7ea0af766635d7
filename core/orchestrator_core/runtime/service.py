"""From a message on the bus to its handler and back."""

import asyncio
import importlib
import pkgutil
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import cache
from typing import Any, Protocol, TypeVar

import structlog
from pydantic import TypeAdapter, ValidationError

from orchestrator_bus import envelope, operations
from orchestrator_bus.envelope import Header
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.link import Link
from orchestrator_bus.operation import Operation, Reply
from orchestrator_bus.operations.broker import Presence
from orchestrator_core.runtime.call import Call

Owner = TypeVar("Owner")
Handler = Callable[[Owner, Call, Any], Awaitable[Reply]]
Receiver = Callable[[Owner, str, Any], None]

log = structlog.get_logger()
_handlers: dict[str, Handler[Any, Any]] = {}
_receivers: dict[str, Receiver[Any]] = {}
_background: set[asyncio.Task[None]] = set()


def handles(
    operation: type[Operation[Reply]],
) -> Callable[[Handler[Owner, Reply]], Handler[Owner, Reply]]:
    """Make `async def handler(owner, call, request)` answer an operation."""
    return lambda handler: _handlers.setdefault(operation.declaration.name, handler)


def receives(operation: type[Operation[None]]) -> Callable[[Receiver[Owner]], Receiver[Owner]]:
    """Make `def receiver(owner, sender, message)` take a one-way message, with no task made."""
    return lambda receiver: _receivers.setdefault(operation.declaration.name, receiver)


def load_handlers(package: str) -> None:
    """Import every module of a service, which registers its handlers and its tables."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


def in_background(work: Coroutine[Any, Any, None]) -> None:
    """Start a task that nobody waits for. The loop alone would let it be collected."""
    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)


class Auditor(Protocol):
    async def perform(self, call: Call, handle: Callable[[], Awaitable[Any]]) -> Any:
        """Check access, run a mutation at most once, and record what came of it."""


class Service:
    """Serves the operations that are declared for `name`. Handlers are given `owner`."""

    def __init__(self, name: str, link: Link, owner: object, auditor: Auditor | None = None):
        self._link = link
        self._owner = owner
        self._auditor = auditor
        self._operations = {
            operation_name: operation
            for operation_name, operation in operations.load_all().items()
            if operation.declaration.service == name
        }
        unhandled = self._operations.keys() - _handlers.keys() - _receivers.keys()
        assert not unhandled, f"the {name} has no handler for {unhandled}"
        assert auditor or not any(each.declaration.target for each in self._operations.values())

    def open(self, on_presence: Callable[[Presence], None]) -> None:
        self._link.open(self._receive, on_presence)

    def _receive(self, header: Header, body: bytes) -> None:
        if receiver := _receivers.get(header["op"]):
            receiver(self._owner, header["caller"][0], self._validate(header, body))
        else:
            in_background(self._answer(header, body))

    async def _answer(self, header: Header, body: bytes) -> None:
        request_id = header.setdefault("id", envelope.new_request_id())
        structlog.contextvars.bind_contextvars(request_id=request_id)
        try:
            reply = await self._handle(header, body)
            frames = envelope.encode({"kind": "reply", "tag": header.get("tag", 0)}, reply)
        except OrchestratorError as error:
            frames = envelope.encode_error(header, error)
        except Exception:
            log.exception("request_failed", operation=header["op"])
            frames = envelope.encode_error(header, internal_error())
        self._link.send(frames)

    async def _handle(self, header: Header, body: bytes) -> Any:
        if time.time() > header.get("deadline", float("inf")):
            raise OrchestratorError(Code.DEADLINE_EXCEEDED, "the request arrived too late")
        request = self._validate(header, body)
        call = Call(header, request, header["id"])
        handler = _handlers[header["op"]]
        if self._auditor and request.declaration.target:
            return await self._auditor.perform(call, lambda: handler(self._owner, call, request))
        return await handler(self._owner, call, request)

    def _validate(self, header: Header, body: bytes) -> Operation[Any]:
        try:
            request: Operation[Any] = _adapter(self._operations[header["op"]]).validate_python(
                envelope.unpack(body)
            )
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:10])
            raise OrchestratorError(Code.INVALID_ARGUMENT, "; ".join(problems)) from None
        except ValueError:
            raise OrchestratorError(Code.PROTOCOL_ERROR, "the body is not msgpack") from None
        return request


def internal_error() -> OrchestratorError:
    return OrchestratorError(
        Code.INTERNAL_ERROR,
        "the request failed because of a fault in the daemon",
        "The daemon's log has the details under this request id.",
    )


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
