"""Waking the readers of a stream. A notice carries nothing: readers go back to their cursor."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Notices:
    def __init__(self) -> None:
        self._listeners: dict[object, set[asyncio.Future[None]]] = {}

    def post(self, topic: object) -> None:
        for listener in self._listeners.pop(topic, ()):
            listener.set_result(None)

    @contextmanager
    def listening(self, topic: object) -> Iterator[asyncio.Future[None]]:
        """Listen first and read second, so that nothing can slip in between."""
        listener = asyncio.get_running_loop().create_future()
        listeners = self._listeners.setdefault(topic, set())
        listeners.add(listener)
        try:
            yield listener
        finally:
            listeners.discard(listener)
            if not listeners and self._listeners.get(topic) is listeners:
                del self._listeners[topic]


async def arrives(notice: asyncio.Future[None], *, within: float) -> bool:
    if within > 0 and not notice.done():
        await asyncio.wait([notice], timeout=within)
    return notice.done()
