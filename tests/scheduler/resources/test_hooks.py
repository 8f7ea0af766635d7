import json

import pytest

from orchestrator_bus import Code
from support.install import Project, is_alive, until, wait_for
from support.resources import apply, definition, instance, problems, refusal
from support.sandboxes import able, require_bubblewrap, writable

NOTE = 'echo "$RESOURCE_ACTION $RESOURCE_KIND/$RESOURCE_NAME $RESOURCE_SPEC" >> ledger'


class Hooked(Project):
    """A project on an admin's own daemon, where the kind Gate has hooks that run one script."""

    def __init__(self, install, *flags):
        super().__init__(install.start("--uds-max-role=admin", *flags), "shop", install.home / "w")
        self.script = self.path / "hook"
        self.hook(NOTE)
        self.policy()
        hooks = dict.fromkeys(("on_create", "on_update", "on_delete"), str(self.script))
        self.definition = definition(
            "Gate", {"properties": {"n": {"type": "integer"}}}, hooks=hooks, scope="namespaced"
        )
        self.apply(self.definition)

    def hook(self, text):
        self.script.write_text(f"#!/bin/bash\ncd {self.path}\n{text}\n")
        self.script.chmod(0o700)

    def policy(self, **fields):
        allowed = {"allowed_command_prefixes": [str(self.path)]}
        self.install.data.plugin_policy.write_text(json.dumps(allowed | fields))

    def start_applying(self):
        (self.path / "gate.json").write_text(json.dumps(instance("Gate", "a")))
        return self.install.spawn(
            "orchestrator", "apply", "-p", "shop", "-f", self.path / "gate.json"
        )

    def gates(self):
        return self.install.json("get", "gates", "-p", "shop")

    def records(self):
        found = self.install.json("audit", "list", "-p", "shop", "--target-type", "gate")
        return [(each["status"], each["error_code"]) for each in found]


@pytest.fixture
def hooked(install):
    return Hooked(install)


def test_hooks_run_once_for_each_change_and_for_nothing_else(hooked):
    keyed = ["--idempotency-key", "once"]
    apply(hooked, instance("Gate", "a", n=1), flags=["--dry-run"])
    apply(hooked, instance("Gate", "a", n=1), instance("Gate", "bad", n="one"))
    apply(hooked, instance("Gate", "a", n=1), flags=keyed)
    apply(hooked, instance("Gate", "a", n=1))
    apply(hooked, instance("Gate", "a", n=2, say="$(touch x) 好"))
    apply(hooked, instance("Gate", "a", n=1), flags=keyed)
    apply(hooked, instance("Gate", "b"), instance("Gate", "c"), flags=["--prune"])
    hooked.cli("delete", "gate/b", "--dry-run")
    hooked.cli("delete", "gate/b", "--force")
    hooked.install.ok("delete", "project/shop", "--force")

    assert hooked.lines("ledger") == [
        'create Gate/a {"n":1}',
        'update Gate/a {"n":2,"say":"$(touch x) 好"}',
        "create Gate/b {}",
        "create Gate/c {}",
        'delete Gate/a {"n":2,"say":"$(touch x) 好"}',
        "delete Gate/b {}",
        "delete Gate/c {}",
    ]


def test_a_failing_hook_cancels_the_change(hooked):
    hooked.apply(instance("Gate", "a"))
    hooked.hook("echo not today, token=abc >&2; exit 3")

    said = apply(hooked, instance("Gate", "b")).stderr

    assert "[hook_failed] the on_create hook of gate/b exited with 3" in said
    assert "not today, token=[REDACTED]" in said
    assert "[hook_failed]" in hooked.cli("delete", "gate/a", "--force").stderr
    assert hooked.gates() == ["a"]
    assert hooked.records() == [*[("failed", "side_effect_unavailable")] * 2, ("succeeded", None)]


def test_a_slow_hook_is_ended_with_its_descendants(hooked):
    hooked.policy(max_timeout_secs=1)
    hooked.hook("setsid sleep 300 & echo $! > pid; sleep 300")

    assert "timed out after 1 s" in refusal(hooked.apply, instance("Gate", "a")).message
    assert not is_alive(int(hooked.lines("pid")[0]))


def test_a_hook_gets_only_the_variables_that_are_allowed(hooked):
    hooked.policy(env_deny_prefixes=["LA"])
    hooked.hook(
        "echo ${HOME+home} ${LANG+lang} ${ONLY_THE_DAEMON_HAS+ours} $RESOURCE_PROJECT > env"
    )

    hooked.apply(instance("Gate", "a"))

    assert hooked.lines("env") == ["home shop"]


def test_a_spec_that_no_variable_can_carry_needs_a_hook_that_reads_a_file(hooked):
    large = instance("Gate", "large", text="x" * 200_000)
    assert "$RESOURCE_SPEC_FILE" in refusal(hooked.apply, instance("Gate", "a"), large).remedy
    assert hooked.lines("ledger") == []

    hooked.hook('cp "$1" spec')
    hooked.definition["spec"]["hooks"]["on_create"] += ' "$RESOURCE_SPEC_FILE"'
    hooked.apply(large, hooked.definition)

    assert json.loads(hooked.lines("spec")[0]) == large["spec"]


def test_the_policy_is_checked_at_apply_and_again_before_a_hook_runs(hooked):
    policy = hooked.install.data.plugin_policy
    for text in ("mode: deny", "mode: [", "mod: audit", "allowed_command_prefixes: [/x]", "", None):
        policy.unlink() if text is None else policy.write_text(text)
        assert problems(hooked, hooked.definition)[0] == (
            "plugin_policy_denied",
            "spec.hooks.on_create",
        )
        assert refusal(hooked.apply, instance("Gate", "a")).code == Code.PLUGIN_POLICY_DENIED
    assert (hooked.lines("ledger"), hooked.records()[0]) == ([], ("denied", "policy_denied"))

    policy.write_text("mode: audit")
    warnings = hooked.apply(hooked.definition, instance("Gate", "a"))["warnings"]

    assert [each["code"] for each in warnings] == ["plugin_policy_denied"] * 3
    assert hooked.gates() == ["a"] and "plugin_policy_would_deny" in hooked.install.log


def test_plugins_are_checked_and_stored_with_a_warning_and_need_an_admin(hooked):
    plugin = {"name": "sweep", "type": "cron", "schedule": "0 3 * * *", "command": "rm -r a"}
    feed = definition("Feed", plugins=[plugin])
    assert problems(hooked, feed) == [("plugin_policy_denied", "spec.plugins[0].command")]

    plugin["command"] = str(hooked.script)
    assert "plugins do not run in this version" in apply(hooked, feed).stderr
    stored = hooked.install.json("describe", "crd", "feeds.test.example")
    assert stored["spec"]["plugins"] == [plugin]

    hooked.install.run("orchestratord", "control-plane", "set-local-role", "operator")
    for each in (feed, hooked.definition):
        assert refusal(hooked.apply, each).code == Code.AUTHORIZATION_DENIED
    assert apply(hooked, instance("Gate", "a")).returncode == 0


@pytest.mark.parametrize("victim", ["scheduler", "local-1"])
def test_a_crash_during_a_hook_never_runs_it_again_and_is_recorded(install, database_flags, victim):
    hooked = Hooked(install, "--workers=2", *database_flags)
    hooked.hook(f"{NOTE}; {until('go')}")
    applying = hooked.start_applying()
    wait_for(lambda: hooked.lines("ledger"))

    install.kill(victim)
    (hooked.path / "go").touch()

    assert applying.wait(60) == 1
    install.ready()
    assert (len(hooked.lines("ledger")), hooked.gates()) == (1, [])
    assert hooked.records() == [("failed", "side_effect_unavailable")]
    assert hooked.start_applying().wait(60) == 0


def test_a_slow_hook_holds_up_only_custom_resources_and_two_applies_create_once(hooked):
    hooked.hook(f"{NOTE}; {until('go')}")
    both = [hooked.start_applying(), hooked.start_applying()]
    wait_for(lambda: hooked.lines("ledger"))

    assert hooked.run("true")["status"] == "completed"
    (hooked.path / "go").touch()

    assert [each.wait(60) for each in both] == [0, 0]
    assert hooked.lines("ledger") == ["create Gate/a {}"]


def test_the_policy_s_profile_confines_hooks(hooked):
    require_bubblewrap()
    out, secrets = hooked.path / "out", hooked.install.data.secrets
    profile = {"mode": "sandbox", "readable_paths": [str(hooked.path)], **writable(out)}
    hooked.policy(execution_profile=profile)
    hooked.hook(f"({able('touch beside', f'ls {secrets}')}; echo $RESOURCE_NAME) > out/said")

    hooked.apply(instance("Gate", "a"))

    assert hooked.lines("out/said") == ["no", "no", "a"]
