"""What a check finds."""

from typing import NamedTuple


class Problem(NamedTuple):
    path: tuple[str | int, ...]  # Within the data that was checked.
    message: str
    gave_up: bool = False  # The time ran out, and would again on the next piece of data.

    def located(self) -> str:
        steps = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path)
        return f"${''.join(steps)}: {self.message}" if self.path else self.message
