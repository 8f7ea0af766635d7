"""The wire format, and the only module that knows it: a header frame and a body frame."""

import os
import re
import threading
from typing import Any, Literal, TypedDict, cast

import msgpack

from orchestrator_bus.errors import Code, OrchestratorError

PROTOCOL = 1
MAX_MESSAGE_BYTES = 32 * 2**20
MAX_REASON_BYTES = 500

Frames = tuple[bytes, bytes]


class Header(TypedDict, total=False):
    v: int
    kind: Literal["request", "reply", "error", "notice"]
    tag: int  # Pairs a reply with its request on one connection. Without it, nothing replies.
    op: str
    to: str  # The worker that a request is for.
    id: str  # The request id, which stays the same across retries.
    deadline: float  # Seconds since the epoch. A request that is past it is not begun.
    key: str  # The idempotency key.
    reason_code: str
    reason: str
    token: str  # A step's credential, which its worker exchanges for `run`.
    run: list[str | None]  # Run id, project, and its task if sandboxed. Only a worker is believed.
    caller: list[Any]  # Stamped by the broker, as is the next.
    watched: str  # The caller's connection, if its reads are to be recorded.


_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("kind", "op", "to", "id", "key", "reason_code", "reason", "token"), str),
    "tag": int,
    "deadline": (int, float),
    "run": list,
}
_TEXT_RULES = {
    "key": (r"[^\0]{1,128}", "an idempotency key is 1 to 128 characters"),
    "reason_code": (r"[^\0]{1,64}", "a reason code is 1 to 64 characters"),
    "reason": (r"[^\0]+", "a reason is some text without a NUL"),
}
_REQUEST_ID = re.compile(r"[A-Za-z0-9_.:-]{1,128}")


class _Packer(threading.local):
    """Making a packer costs more than packing a small message, so each thread keeps one."""

    def __init__(self) -> None:
        self.pack = msgpack.Packer(default=vars).pack


_packer = _Packer()


def new_request_id() -> str:
    digits = os.urandom(16).hex()  # The uuid module would add to every command's start-up.
    return f"req-{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def pack(value: object) -> bytes:
    """Encode plain data and dataclasses."""
    packed: bytes = _packer.pack(value)
    return packed


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data)


def encode(header: Header, body: object) -> Frames:
    try:
        frames = seal(header), pack(body)
    except UnicodeEncodeError as error:
        raise OrchestratorError(
            Code.INVALID_ARGUMENT,
            f"{error.object[:80]!a} is not valid UTF-8",
            "Convert the text, or rename the file, to UTF-8.",
        ) from None
    except (OverflowError, TypeError):
        raise OrchestratorError(
            Code.INVALID_ARGUMENT,
            "a value cannot be sent",
            "Use text, bytes, lists, dictionaries, and numbers that fit in 64 bits.",
        ) from None
    # ZeroMQ answers an oversized frame only by disconnecting, so the sender has to say it.
    if len(frames[1]) > MAX_MESSAGE_BYTES:
        raise OrchestratorError(
            Code.RESOURCE_EXHAUSTED,
            f"the message is larger than the bus limit of {MAX_MESSAGE_BYTES >> 20} MiB",
            "Send or ask for less at once.",
        )
    return frames


def seal(header: Header) -> bytes:
    header["v"] = PROTOCOL
    return pack(header)


def encode_error(request: Header, error: OrchestratorError, *, is_logged: bool = False) -> Frames:
    """An error has the request's id only if the audit log, or the daemon's, has it too."""
    body = {**vars(error), "request_id": request.get("id") if is_logged else None}
    return encode({"kind": "error", "tag": request.get("tag", 0)}, body)


def decode_reply(header: Header, body: bytes) -> Any:
    """Return a reply's body, or raise the error that it carries."""
    if header["kind"] == "error":
        raise OrchestratorError.from_wire(unpack(body))
    return unpack(body)


def read_header(frame: bytes) -> Header:
    """Decode a header from a sender that may have written anything."""
    try:
        header = unpack(frame)
    except (ValueError, msgpack.UnpackException):
        header = None
    if not isinstance(header, dict) or not all(
        isinstance(value, _TYPES.get(name, object)) for name, value in header.items()
    ):
        raise OrchestratorError(Code.PROTOCOL_ERROR, "the message has no valid header")
    return cast(Header, header)


def check_request(header: Header) -> None:
    if header.get("v") != PROTOCOL:
        raise OrchestratorError(
            Code.PROTOCOL_ERROR,
            f"the sender speaks protocol {header.get('v')!r:.20} and the broker speaks {PROTOCOL}",
            "Install the same version of Agent Orchestrator on both sides.",
        )
    if "id" in header and not _REQUEST_ID.fullmatch(header["id"]):
        rule = "a request id is 1 to 128 of A-Z a-z 0-9 - _ . :"
        raise OrchestratorError(Code.INVALID_ARGUMENT, rule)


def check_reasons(header: Header) -> None:
    """The owning service checks what a mutation says of itself, so that it can record a refusal."""
    for name, (pattern, rule) in _TEXT_RULES.items():
        if name in header and not re.fullmatch(pattern, str(header.get(name))):
            raise OrchestratorError(Code.INVALID_ARGUMENT, rule, "Correct it, and ask again.")
    if (size := len(header.get("reason", "").encode())) > MAX_REASON_BYTES:
        message = f"a reason is at most {MAX_REASON_BYTES} bytes of UTF-8, and this one has {size}"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Shorten it.")
