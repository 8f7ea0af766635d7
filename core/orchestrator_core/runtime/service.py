"""From a message on the bus to its handler and back."""

import asyncio
import importlib
import pkgutil
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import fields
from functools import cache, partial
from typing import Any, Protocol, TypeVar, get_args, runtime_checkable

import structlog
from pydantic import TypeAdapter, ValidationError

from orchestrator_bus import envelope, operations
from orchestrator_bus.access import ROLES
from orchestrator_bus.envelope import Header
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.link import Link
from orchestrator_bus.operation import Operation, Reply
from orchestrator_bus.operations.broker import Presence
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.reads import Reads, Recorder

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


@runtime_checkable
class Auditor(Recorder, Protocol):
    async def perform(self, call: Call, handle: Callable[[], Awaitable[Any]]) -> Any:
        """Check access, run a mutation at most once, and record what came of it."""


class Service:
    """Serves the operations that are declared for `name`. Handlers are given `owner`.

    The broker has checked who calls an operation for services or workers. One for clients is
    checked here, where the refusal can be recorded.
    """

    def __init__(self, name: str, link: Link, owner: object, recorder: Recorder | None = None):
        self._link = link
        self._owner = owner
        self._reads = recorder and Reads(recorder)
        self._auditor = recorder if isinstance(recorder, Auditor) else None
        self._operations = {
            operation_name: operation
            for operation_name, operation in operations.load_all().items()
            if operation.declaration.service == name
        }
        unhandled = self._operations.keys() - _handlers.keys() - _receivers.keys()
        assert not unhandled, f"the {name} has no handler for {unhandled}"
        for each in (operation.declaration for operation in self._operations.values()):
            assert self._auditor or not each.target
            assert each.access not in ROLES or (recorder and each.name not in _receivers)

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
        call = None
        try:
            if time.time() > header.get("deadline", float("inf")):
                raise OrchestratorError(Code.DEADLINE_EXCEEDED, "the request arrived too late")
            call, handle = self._prepare(header, body)
            reply = await self._handle(call, handle)
            frames = envelope.encode({"kind": "reply", "tag": header.get("tag", 0)}, reply)
        except OrchestratorError as error:
            is_logged = bool(call and call.is_recorded) or error.code == Code.INTERNAL_ERROR
            frames = envelope.encode_error(header, error, is_logged=is_logged)
        except Exception:
            log.exception("request_failed", operation=header["op"])
            frames = envelope.encode_error(header, internal_error(), is_logged=True)
        self._link.send(frames)

    def _prepare(self, header: Header, body: bytes) -> tuple[Call, Callable[[], Awaitable[Any]]]:
        """An invalid request is a call too, so that its role is checked and its end recorded."""
        try:
            request = self._validate(header, body)
        except OrchestratorError as error:
            call = Call(header, salvage(self._operations[header["op"]], body), header["id"])
            call.is_valid = False
            return call, partial(_refuse, error)
        call = Call(header, request, header["id"])
        return call, partial(_handlers[header["op"]], self._owner, call, request)

    def _handle(self, call: Call, handle: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        declaration = call.request.declaration
        if self._auditor and declaration.target:
            return self._auditor.perform(call, handle)
        if self._reads and declaration.access in ROLES:
            return self._reads.serve(call, handle)
        return handle()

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


def salvage(operation: type[Operation[Any]], body: bytes) -> Operation[Any]:
    """A request that is not valid, for its audit record: its sound texts and numbers only."""
    given = None
    with suppress(ValueError):
        given = envelope.unpack(body)
    request = object.__new__(operation)
    vars(request)["whole_body"] = body
    for field in fields(operation):  # type: ignore[arg-type]
        value = given.get(field.name) if isinstance(given, dict) else None
        is_sound = type(value) in {str, int} & {field.type, *get_args(field.type)}
        setattr(request, field.name, value if is_sound else "" if field.type is str else None)
    return request


async def _refuse(error: OrchestratorError) -> None:
    raise error


def internal_error() -> OrchestratorError:
    return OrchestratorError(
        Code.INTERNAL_ERROR,
        "the request failed because of a fault in the daemon",
        "The daemon's log has the details under this request id.",
    )


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
