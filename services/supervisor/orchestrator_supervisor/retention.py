"""Handing the user's retention settings on to a daemon that is started on demand.

That one gets no flags, and with the defaults it would delete what the user chose to keep.
"""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.settings import Settings
from orchestrator_core.storage.files import sync

_FILE = "retention.json"
_NAMES = (
    "event_retention_days",
    "log_retention_days",
    "task_retention_days",
    "event_archive_enabled",
    "event_archive_dir",
)


def remember(settings: Settings) -> None:
    home = settings.data_dir.path
    chosen = {name: getattr(settings, name) for name in _NAMES}
    with suppress(ValueError):  # An archive in the data directory moves with it.
        chosen["event_archive_dir"] = settings.event_archive_dir.relative_to(home)
    text, file = json.dumps(chosen, indent=2, default=str) + "\n", home / _FILE
    if not file.exists() or file.read_text() != text:  # A restart must work on a full disk.
        draft = file.with_suffix(".draft")
        draft.write_text(text)
        sync(draft)
        draft.replace(file)


def recall(settings: Settings, unset: Collection[str]) -> Settings:
    """Take the settings that nobody gave from the last daemon that the user started."""
    file = settings.data_dir.path / _FILE
    try:
        chosen = json.loads(file.read_bytes())
        chosen["event_archive_dir"] = settings.data_dir.path / Path(chosen["event_archive_dir"])
        return replace(settings, **{name: chosen[name] for name in _NAMES if name in unset})
    except FileNotFoundError:
        return settings
    except (ValueError, LookupError, TypeError):
        remedy = "Remove it, or start orchestratord yourself, which writes it anew."
        raise OrchestratorError(Code.INVALID_ARGUMENT, f"{file} is damaged", remedy) from None
