"""What `setup` needs to reach the user's package indexes.

Without their settings an installer would quietly take a package of the same name from the public
index. A confined `setup` runs an agent's code, so it gets them without their credentials.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from orchestrator_core import private_files
from orchestrator_worker.launch import NETWORK_VARIABLES

_VARIABLES = (
    *NETWORK_VARIABLES,
    *("REQUESTS_CA_BUNDLE", "PIP_CERT", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"),
    *("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_NATIVE_TLS"),
    *("NPM_CONFIG_REGISTRY", "npm_config_registry", "GOPROXY", "GOPRIVATE"),
)
# By the variable that names one, where each file of settings usually lies.
_FILES = {
    "PIP_CONFIG_FILE": ("~/.config/pip/pip.conf", "~/.pip/pip.conf"),
    "UV_CONFIG_FILE": ("~/.config/uv/uv.toml",),
    "NPM_CONFIG_USERCONFIG": ("~/.npmrc",),
    "GOENV": ("~/.config/go/env",),
}
_CREDENTIAL = re.compile(r"(?<=://)[^/\s]*@|^.*(?:_auth|password|token)\w*\s*=.*$", re.I | re.M)


def settings() -> dict[str, str]:
    return {name: os.environ[name] for name in (*_VARIABLES, *_FILES) if name in os.environ}


def confined_settings(copies: Path, readable: list[str]) -> dict[str, str]:
    """Files go to `copies`, but for those that the profile lets it read as they are."""
    env = {name: _CREDENTIAL.sub("", value) for name, value in settings().items()}
    allowed = {os.path.expanduser(path) for path in readable}
    copies.mkdir(exist_ok=True)
    for name, usual in _FILES.items():
        places = map(os.path.expanduser, [env[name]] if name in env else usual)
        if (found := next(filter(os.path.isfile, places), None)) and found not in allowed:
            with suppress(OSError):
                text = os.fsdecode(Path(found).read_bytes())
                private_files.write(copies / name, os.fsencode(_CREDENTIAL.sub("", text)))
                env[name] = str(copies / name)
    return env
