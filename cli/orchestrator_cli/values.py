"""Values that are given as an argument, or on stdin."""

import os
import sys

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.stores import MAX_VALUE_BYTES


def read_value(argument: str) -> str:
    """`-` stands for stdin. No error quotes the value, which may be a secret."""
    data = sys.stdin.buffer.read(MAX_VALUE_BYTES + 1) if argument == "-" else os.fsencode(argument)
    if len(data) > MAX_VALUE_BYTES:
        raise OrchestratorError(
            Code.RESOURCE_EXHAUSTED,
            f"a value may have at most {MAX_VALUE_BYTES >> 20} MiB",
            "Write it to a file, and store the file's path.",
        )
    try:
        return data.decode()
    except UnicodeDecodeError:
        remedy = "Convert it to UTF-8, or encode it with base64."
        raise OrchestratorError(Code.INVALID_ARGUMENT, "the value is not UTF-8", remedy) from None
