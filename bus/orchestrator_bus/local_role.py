"""`uds-policy.yaml`: the role of callers on the local socket, and whether reads are recorded."""

import difflib
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import structlog
import yaml

from orchestrator_bus.access import Access, parse_role

log = structlog.get_logger()


class LocalPolicy(NamedTuple):
    max_role: Access
    audit_all_reads: bool = False


# A file that cannot be understood may have asked for either safeguard.
_STRICTEST = LocalPolicy(Access.READ_ONLY, audit_all_reads=True)


class LocalRole:
    """The file is read for each request, and parsed again whenever it has changed."""

    def __init__(self, control_plane_dir: Path, default: Access = Access.OPERATOR) -> None:
        self.file = control_plane_dir / "uds-policy.yaml"
        self._default = LocalPolicy(default)
        self._seen: bytes | str | None = None  # Its content, or why there is none.
        self._policy = _STRICTEST

    def get(self) -> LocalPolicy:
        found: bytes | str
        try:
            found = self.file.read_bytes()
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not self.file.is_symlink():
                return self._default
            found = str(error)
        if found != self._seen:
            self._seen, self._policy = found, _STRICTEST
            try:
                if isinstance(found, str):
                    raise ValueError(found)
                self._policy = _parse(yaml.safe_load(found))
            except (yaml.YAMLError, ValueError) as why:
                remedy = "Correct it, or run: orchestratord control-plane set-local-role ROLE"
                log.error(
                    "local_role_unreadable", file=str(self.file), error=str(why), remedy=remedy
                )
        return self._policy

    def set(self, role: Access) -> Path | None:
        """Keep the other keys. A file whose keys are not valid is copied to the path returned."""
        self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        policy, aside = {"max_role": str(role)}, None
        try:
            merged = (yaml.safe_load(self.file.read_bytes()) or {}) | policy
            _parse(merged)
            policy = merged
        except FileNotFoundError:
            pass
        except (yaml.YAMLError, ValueError, TypeError):
            aside = self.file.with_suffix(".invalid")
            shutil.copy(self.file, aside)
        draft = self.file.with_suffix(f".{os.getpid()}")
        draft.touch(mode=0o600)
        draft.write_text(yaml.safe_dump(policy, sort_keys=False, allow_unicode=True), "utf-8")
        draft.replace(self.file)
        return aside


def _parse(written: Any) -> LocalPolicy:
    if not isinstance(written, dict):
        raise ValueError("it is not a mapping such as `max_role: operator`")
    for key in written.keys() - LocalPolicy._fields:
        if meant := difflib.get_close_matches(str(key).lower(), LocalPolicy._fields):
            raise ValueError(f"{key!a} is not a known key; did you mean `{meant[0]}`?")
    if not isinstance(reads := written.get("audit_all_reads", False), bool):
        raise ValueError("`audit_all_reads` must be true or false, without quotes")
    try:
        return LocalPolicy(parse_role(str(written.get("max_role"))), reads)
    except ValueError:
        raise ValueError("`max_role` must be read_only, operator or admin") from None
