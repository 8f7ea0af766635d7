"""A build hook: records the commit and the time in the wheel, for `orchestrator version`."""

import json
import shutil
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StampBuild(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = Path(tempfile.mkdtemp())
        stamp = {
            "git_hash": self.commit(),
            "build_time": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        file = self.scratch / "build.json"
        file.write_text(json.dumps(stamp))
        build_data["extra_metadata"][str(file)] = file.name

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.scratch)

    def commit(self) -> str | None:
        if not (Path(self.root, ".git").exists() and shutil.which("git")):
            return None
        command = ["git", "rev-parse", "--short", "HEAD"]
        return subprocess.run(command, cwd=self.root, capture_output=True, text=True).stdout.strip()
