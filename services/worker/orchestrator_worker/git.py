"""Asking git about a workspace."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from orchestrator_worker.output import KEPT_BYTES

_PATIENCE_SECS = 120


def diff(work_dir: str) -> str:
    """The changes since HEAD, new files included. Empty outside a repository."""
    if not shutil.which("git"):
        return ""
    with tempfile.TemporaryDirectory() as scratch:
        # Variables such as GIT_DIR in the daemon's environment would point git elsewhere.
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}

        def git(*arguments: str, output: IO[bytes] | int = subprocess.PIPE) -> str | None:
            done = subprocess.run(
                ["git", "-c", "core.quotePath=false", *arguments],
                cwd=work_dir,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.DEVNULL,
                timeout=_PATIENCE_SECS,
            )
            return None if done.returncode else os.fsdecode(done.stdout or b"").strip()

        index = git("rev-parse", "--git-path", "index")
        if index is None:
            return ""
        # New files show only once the index knows of them, and the user's index is not ours.
        env["GIT_INDEX_FILE"] = os.path.join(scratch, "index")
        with suppress(FileNotFoundError):
            shutil.copy2(Path(work_dir, index), env["GIT_INDEX_FILE"])
        git("add", "--intent-to-add", "--ignore-errors", ".")
        base = git("rev-parse", "--verify", "HEAD") or git("hash-object", "-t", "tree", os.devnull)
        with open(os.path.join(scratch, "diff"), "w+b") as file:
            if (
                git("diff", "--no-color", "--no-ext-diff", str(base), "--", ".", output=file)
                is None
            ):
                raise OSError(f"git diff failed in {work_dir}")
            file.seek(0)
            return file.read(KEPT_BYTES).decode(errors="replace")
