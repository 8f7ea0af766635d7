"""Gathering every problem of a manifest, each with its line, field and remedy."""

from collections.abc import Iterable
from typing import Any, Literal

from orchestrator_bus.errors import Code, Diagnostic, OrchestratorError
from orchestrator_core.manifests.reader import Located, Map

Path = tuple[str | int, ...]
Level = Literal["error", "warning"]

_MOST_SHOWN = 200


class Report:
    """Files the problems of one document. Paths start at `at`, the mapping being checked."""

    def __init__(self, diagnostics: list[Diagnostic], resource: str | None, root: Any) -> None:
        self.diagnostics = diagnostics
        self.resource = resource
        self.at: Located = root if isinstance(root, Located) else Map((), 0)
        self._skip = len(self.at.path)  # A document in a top-level list has its index in front.
        self._faulty: set[Path] = set()

    def error(self, code: str, path: str | Path, message: str, remedy: str) -> None:
        self.add("error", code, path, message, remedy)

    def warning(self, code: str, path: str | Path, message: str, remedy: str) -> None:
        self.add("warning", code, path, message, remedy)

    def error_on_line(self, code: str, line: int, message: str, remedy: str) -> None:
        """For a message that names its place itself."""
        self.error(code, (), message, remedy)
        self.diagnostics[-1].update({"field": None, "line": line or None})

    def unique(self, code: str, ids: Iterable[tuple[Path, str]]) -> None:
        seen = set()
        for path, name in ids:
            if name and name in seen:
                self.error(code, path, f"{name!r:.260} is the id of an earlier one", "Rename one.")
            seen.add(name)

    def add(self, level: Level, code: str, path: str | Path, message: str, remedy: str) -> None:
        path, line = self._locate(path)
        if level == "error":
            self._faulty.update(path[:length] for length in range(1, len(path) + 1))
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
        self.diagnostics.append(
            Diagnostic(
                level=level,
                code=code,
                resource=self.resource,
                field=field[1:] or None,
                line=line or None,
                message=message,
                remedy=remedy,
            )
        )

    def is_faulty(self, path: str | Path) -> bool:
        """Whether a field has an error already, so that checks on it would only add noise."""
        return bool(self._faulty) and self._locate(path)[0] in self._faulty

    def _locate(self, path: str | Path) -> tuple[Path, int]:
        parts = (path,) if isinstance(path, str) else path
        node: Any = self.at
        line = node.line
        for part in parts:
            if not isinstance(node, Located) or part not in node.lines:
                break
            line, node = node.lines[part], node[part]  # type: ignore[index]
        return (*self.at.path[self._skip :], *parts), line


def warnings_or_refusal(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """Return the warnings in file order, or raise if there is any error."""
    errors = sum(each["level"] == "error" for each in diagnostics)
    shown = sorted(diagnostics, key=lambda each: each["level"])[:_MOST_SHOWN]
    shown.sort(key=lambda each: each["line"] or 0)
    if not errors:
        return shown
    cut = f" (the first {_MOST_SHOWN} are shown)" if errors > _MOST_SHOWN else ""
    raise OrchestratorError(
        Code.INVALID_MANIFEST,
        f"the manifest has {errors} error{'s' * (errors > 1)}{cut}, and nothing was stored",
        diagnostics=shown,
    )
