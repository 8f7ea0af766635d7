"""Masking a terminal's output, which a person is waiting to see.

Bytes that might begin a secret are held back. On a terminal that would swallow the echo of an
`s` in a project with a secret `sk-...`, or the last letter of a prompt. So a start that is too
short to give a secret away may be shown ahead; if the secret does follow, the rest is masked.
"""

from collections.abc import Sequence
from copy import copy
from os.path import commonprefix

from orchestrator_core.redaction import Redactor

_MOST_AHEAD = 3  # Bytes, and never more than a quarter of the secret.


class LiveRedactor(Redactor):
    """One without patterns can be made anew from `place`, and given the `held` bytes again."""

    def __init__(
        self, patterns: Sequence[str], secrets: Sequence[str], place: tuple[int, bytes] = (0, b"")
    ) -> None:
        super().__init__(patterns, secrets)
        self._covered, self._ahead = place

    @property
    def place(self) -> tuple[int, bytes]:
        """It holds nothing that was not shown."""
        return self._covered, self._ahead

    @property
    def held(self) -> int:
        return len(self._held)

    def show(self, data: bytes, *, is_awaited: bool = False, is_last: bool = False) -> bytes:
        """What can be shown now. Output `is_awaited` after a key, or when no more has followed."""
        settled = self.feed(data) + (self.flush() if is_last else b"")
        preview = copy(self).flush() if is_awaited and self._holds_little() else b""
        text = settled + preview
        fresh = text[len(commonprefix([text, self._ahead])) :]  # noqa: RUF071 (no paths)
        self._ahead = preview if fresh else self._ahead[len(settled) :]
        return fresh

    def _holds_little(self) -> bool:
        begun = (len(each) for each in self._secrets if each.startswith(self._held))
        return self.held <= min(_MOST_AHEAD, min(begun, default=0) // 4)
