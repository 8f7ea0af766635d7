"""The role of callers on the local socket."""

import os
import shutil
from pathlib import Path

import structlog
import yaml

from orchestrator_bus.access import Access, parse_role

log = structlog.get_logger()


class LocalRole:
    """`uds-policy.yaml` decides; it is read again whenever it changes."""

    def __init__(self, control_plane_dir: Path, default: Access = Access.OPERATOR) -> None:
        self.file = control_plane_dir / "uds-policy.yaml"
        self._default = default
        self._seen: tuple[int, ...] = ()
        self._role = default

    def get(self) -> Access:
        try:
            found = self.file.stat()
            stamp = (found.st_ino, found.st_ctime_ns, found.st_size)
            if stamp != self._seen:
                self._seen, self._role = stamp, Access.READ_ONLY
                self._role = parse_role(yaml.safe_load(self.file.read_bytes())["max_role"])
        except FileNotFoundError:
            return self._default
        except (OSError, yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as why:
            log.error("local_role_unreadable", file=str(self.file), error=repr(why))
            return Access.READ_ONLY
        return self._role

    def set(self, role: Access) -> Path | None:
        """Keep the other keys. A file whose keys cannot be read is copied to the path returned."""
        self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            policy = yaml.safe_load(self.file.read_bytes()) or {}
        except FileNotFoundError:
            policy = {}
        except yaml.YAMLError:
            policy = None
        aside = None
        if not isinstance(policy, dict):
            policy, aside = {}, self.file.with_suffix(".invalid")
            shutil.copy(self.file, aside)
        policy["max_role"] = str(role)
        draft = self.file.with_suffix(f".{os.getpid()}")
        draft.touch(mode=0o600)
        draft.write_text(yaml.safe_dump(policy, sort_keys=False, allow_unicode=True), "utf-8")
        draft.replace(self.file)
        return aside
