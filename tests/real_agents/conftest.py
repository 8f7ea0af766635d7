import os
import shutil
import socket

import pytest

from support.agents import PROVIDERS
from support.install import Install, resource
from support.model_server import ModelServer

VARIABLES = {
    "claude": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", ""),
    "codex": ("CODEX_API_KEY", "OPENAI_BASE_URL", "/v1"),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", ""),
}
MODELS = {"claude": "sonnet", "codex": "stand-in", "gemini": "gemini-2.5-pro"}


@pytest.fixture(scope="session", autouse=True)
def _cut_off():
    """Nothing here may reach a real service, a real login, or a program of the machine's own."""
    prefix = os.environ.get("AGENTS_PREFIX")
    is_offline = [name for _, name in socket.if_nameindex()] == ["lo"]
    if not (prefix and is_offline and all(shutil.which(e).startswith(prefix) for e in PROVIDERS)):
        pytest.exit("Run these with scripts/test-real-agents.", 1)


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    install = Install(tmp_path_factory.mktemp("daemon"))
    yield install.start("--uds-max-role=admin")
    install.stop()
    assert "Traceback" not in install.log


class RealAgent:
    def __init__(self, project, provider, model):
        self.project, self.provider, self.model = project, provider, model
        self.apply()

    def apply(self, key="dummy-key", on_usage_limit="wait", env=None, rawArgs=(), **options):
        key_name, url_name, path = VARIABLES[self.provider]
        env = {url_name: self.model.url + path, **({key_name: key} if key else {}), **(env or {})}
        options |= {"model": MODELS[self.provider], "env": env}
        raw = {"rawArgs": rawArgs, "unsafeRawArgs": bool(rawArgs)}
        spec = {"driver": {"provider": self.provider, "options": options, **raw}}
        self.project.apply(
            resource("Agent", "real", capabilities=["work"], on_usage_limit=on_usage_limit, **spec)
        )

    def will(self, *replies):
        self.model.replies = [*replies, *([] if "status" in replies[-1] else [{"text": "Done."}])]

    def shell(self, command):
        return {
            "claude": {"tool": "Bash", "input": {"command": command}},
            "codex": {"tool": "exec_command", "input": {"cmd": command}},
            "gemini": {"tool": "run_shell_command", "input": {"command": command}},
        }[self.provider]

    def tool(self, name, **arguments):
        return {
            "claude": {"tool": f"mcp__orch__{name}"},
            "codex": {"tool": name, "namespace": "mcp__orch"},
            "gemini": {"tool": f"mcp_orch_{name}"},
        }[self.provider] | {"input": arguments}


@pytest.fixture
def model():
    server = ModelServer()
    yield server
    server.shutdown()


@pytest.fixture(params=PROVIDERS)
def agent(request, project, model):
    return RealAgent(project, request.param, model)


@pytest.fixture
def claude(project, model):
    return RealAgent(project, "claude", model)
