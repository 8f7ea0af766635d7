"""Keeping secrets out of diagnostics.

A secret that lacks its quotes can end up as a key, an alias or a tag, which messages would name.
The line number is enough to find it.
"""

import re

from orchestrator_bus.errors import Diagnostic
from orchestrator_core.manifests.stores import PLACEHOLDER_REJECTED

_QUOTING = re.compile(r"^(the (?:alias|tag|key)) .* (has no|is not|is already)", re.DOTALL)
_OUR_FIELDS = re.compile(
    r"(apiVersion|kind|spec\.data|spec|metadata\.(name|project|labels|annotations)|metadata)(\.|$)"
)


def discreet_parse_error(message: str, manifest: bytes) -> str:
    may_hold_secrets = b"secret" in manifest.replace(b"\0", b"").lower()  # In UTF-16 as well.
    return _QUOTING.sub(r"\1 here \2", message) if may_hold_secrets else message


def drop_written_keys(diagnostics: list[Diagnostic]) -> None:
    """Cut each field of a SecretStore's diagnostics back to the part that we named."""
    for each in diagnostics:
        if each["field"] and each["code"] != PLACEHOLDER_REJECTED:
            ours = _OUR_FIELDS.match(each["field"])
            each["field"] = ours[1] if ours else None
            if each["code"] == "unknown_field":
                each["message"] = f"has a key that {each['message']}"
