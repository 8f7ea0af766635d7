import json

import pytest

from orchestrator_core.manifests.documents import parse_manifest
from orchestrator_core.manifests.plugins import Plugin, PluginPolicy
from support.resources import definition


def errors(*plugins):
    plugins = [{"name": "p", "command": "true", **each} for each in plugins]
    found = parse_manifest(json.dumps(definition("Feed", plugins=plugins)).encode(), None)[1]
    return [each["field"].rpartition(".")[2] for each in found if each["level"] == "error"]


@pytest.mark.parametrize(
    ("plugin", "faulty"),
    [
        ({"type": "interceptor", "phase": "webhook.authenticate"}, []),
        ({"type": "cron", "schedule": "*/5 0-6,22 1 JAN mon-fri", "timezone": "Asia/Tokyo"}, []),
        ({"type": "cron", "schedule": "30 0 3 * * *", "execution_profile": {"mode": "host"}}, []),
        ({"type": "transformer", "phase": "webhook.authenticate"}, ["phase"]),
        ({"type": "interceptor"}, ["phase"]),
        ({"type": "daemon"}, ["type"]),
        ({"type": "cron"}, ["schedule"]),
        ({"type": "cron", "schedule": "0 24 * * *"}, ["schedule"]),
        ({"type": "cron", "schedule": "*/0 * * * *"}, ["schedule"]),
        ({"type": "cron", "schedule": "daily"}, ["schedule"]),
        ({"type": "cron", "schedule": "* * * * *", "timezone": "../Mars"}, ["timezone"]),
    ],
)
def test_a_plugin_has_what_its_type_needs(plugin, faulty):
    assert errors(plugin) == faulty


def test_plugins_have_distinct_names():
    assert errors(*[{"type": "cron", "schedule": "* * * * *"}] * 2) == ["name"]


POLICY = PluginPolicy(allowed_command_prefixes=["hooks/"])


@pytest.mark.parametrize(
    "command",
    [
        *(f"hooks/a {rest}" for rest in ("; b", "& b", "| b", "`b`", "$(b)", "< b", "> b", "\nb")),
        *("other/a", " hooks/a", "hooks/../b", "hooks/.''./b", r"hooks/.\./b", "hooks/{..,}/b"),
        *("hooks/a ..", "hooks/a curl b", "hooks/base64"),
    ],
)
def test_an_allowlist_objects_to(command):
    assert POLICY.objection(command, None)


def test_what_a_policy_lets_pass():
    slow = Plugin(name="p", type="cron", command="hooks/a", timeout=31)
    plugins_only = PluginPolicy(mode="deny", enforce_on_hooks=False)

    assert POLICY.objection('hooks/a.sh "$RESOURCE_NAME" main..next', None) is None
    assert "max_timeout_secs" in POLICY.objection(slow.command, slow)
    assert plugins_only.objection("anything", None) is None
    assert plugins_only.objection(slow.command, slow) == "its mode is deny"
