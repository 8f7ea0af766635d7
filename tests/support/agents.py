"""Agents whose program is `scripted_agent.py`, which says what a scene is."""

import json
import sys
from pathlib import Path

from support.install import resource

PROVIDERS = ("claude", "codex", "gemini")


def install_programs(directory):
    directory.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_name("scripted_agent.py").read_text()
    for name in PROVIDERS:
        if not (program := directory / name).exists():
            program.write_text(f"#!{Path(sys.executable).resolve()} -IS\n{source}")
            program.chmod(0o755)
    return directory


class Scripted:
    """Applies an agent with the capability `work`. Its runs are logged unless it is sandboxed."""

    def __init__(self, project, *scenes, provider="claude", name="agent", logs=True, **spec):
        self._log = project.path.parent / f"{name}.runs"
        binary = install_programs(project.path.parent / "programs") / provider
        env = {"AGENT_SCRIPT": json.dumps(scenes or [{}])}
        env |= {"AGENT_LOG": str(self._log)} if logs else {}
        options = spec.pop("options", {})
        options = options | {"env": env | options.get("env", {})}
        driver = {"provider": provider, "binary": str(binary), "options": options}
        spec = {"capabilities": ["work"], **spec, "driver": driver | spec.get("driver", {})}
        project.apply(resource("Agent", name, **spec))

    @property
    def runs(self):
        lines = self._log.read_text().split("\n")[:-1] if self._log.exists() else []
        return [json.loads(line) for line in lines]


def work(id="work", needs=None, **fields):
    """A step for such an agent. `needs` are its `driverRequirements`."""
    behavior = {"driverRequirements": needs or {}, **fields.pop("behavior", {})}
    return {"id": id, "required_capability": "work", "behavior": behavior, **fields}
