"""Parsing text for the scheduler."""

import asyncio
import os
import re
from typing import Any

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.documents import Elements, ReadElements, ReadFrontMatter, Safety
from orchestrator_core.manifests.reader import ParseError, read_documents
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_worker import json_text

_FRONT_MATTER = re.compile(r"---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_HEAD_BYTES = 2**16


@handles(ReadElements)
async def read_elements(_: object, call: Call, request: ReadElements) -> Elements:
    return await asyncio.to_thread(elements, request)


@handles(ReadFrontMatter)
async def read_front_matter(_: object, call: Call, request: ReadFrontMatter) -> Safety:
    return await asyncio.to_thread(safety, os.path.join(request.work_dir, request.path))


def elements(request: ReadElements) -> Elements:
    array = json_text.extract_array(request.text, request.json_path)
    if array is None:
        raise OrchestratorError(Code.INVALID_ARGUMENT, f"no JSON array at {request.json_path}")

    def pick(element: Any) -> dict[str, str]:
        if isinstance(element, str) and request.text_as:
            return {request.text_as: json_text.clean(element)}
        found = {name: json_text.field(element, path) for name, path in request.fields.items()}
        return {name: text for name, text in found.items() if text is not None}

    return Elements(total=len(array), elements=[pick(each) for each in array[: request.most]])


def safety(path: str) -> Safety:
    """An item that is no file, or does not mention the matter, is safe."""
    head = ""
    if os.path.isfile(path):
        with open(path, "rb") as file:
            data = file.read(_HEAD_BYTES)
        head = data.decode(
            "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace"
        )
    found = _FRONT_MATTER.match(head)
    if not found or "self_referential_safe" not in found[1]:
        return Safety(is_safe=True, scenarios=[])
    try:
        [(stated, _)] = read_documents(found[1].encode())
        scenarios = stated.get("self_referential_safe_scenarios")
        return Safety(
            is_safe=stated.get("self_referential_safe", True) is True,
            scenarios=[str(each) for each in scenarios] if isinstance(scenarios, list) else [],
        )
    except (
        ParseError,
        ValueError,
        AttributeError,
    ):  # It has something to say, and we cannot tell what.
        return Safety(is_safe=False, scenarios=[])
