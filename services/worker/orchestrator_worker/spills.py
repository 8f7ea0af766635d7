"""Long variables: cut short in a template, and whole in a file of the workspace."""

import os
import tempfile
from pathlib import Path

from orchestrator_bus.operations.workers import Assignment
from orchestrator_core.redaction import hide
from orchestrator_core.templates import names_in
from orchestrator_worker import diffs
from orchestrator_worker.workspace import ignored_directory, inside


class Spills:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._values: dict[str, bytes] = {}
        self._files: dict[str, str] = {}

    def render(self, template: str, most_bytes: int) -> dict[str, str]:
        """The values of `{name}` and `{name_path}` that a template needs."""
        variables, names = {}, names_in(template)
        for name in self._assignment.spills:
            if name in names:
                value = self._value(name)
                variables[name] = value[:most_bytes].decode(errors="ignore")
                if len(value) > most_bytes:
                    variables[name] += f"...\n[truncated — full content at {self._file(name)}]"
            path_name = f"{name}_path"
            is_taken = (
                path_name in self._assignment.variables or path_name in self._assignment.spills
            )
            if path_name in names and not is_taken:
                variables[path_name] = self._file(name)
        return variables

    def _value(self, name: str) -> bytes:
        if name not in self._values:
            assignment, text = self._assignment, self._assignment.spills[name].value
            if text is None:
                changes = diffs.diff(assignment.directory, assignment.worktree)
                text = hide(changes, assignment.secrets)
            self._values[name] = text.encode()
        return self._values[name]

    def _file(self, name: str) -> str:
        if name not in self._files:
            root = ignored_directory(self._assignment.work_dir, self._assignment.artifacts_dir)
            path = inside(str(root), self._assignment.spills[name].file)
            _replace(path, self._value(name))
            self._files[name] = str(path)
        return self._files[name]


def _replace(path: Path, content: bytes) -> None:
    """Other items may be reading the same task variable, and must never see half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(content)
    os.replace(draft.name, path)
