import pytest

from orchestrator_core.manifests.documents import parse_manifest
from orchestrator_core.manifests.policy import FLAGS, SYSTEM_FLAGS, RuntimePolicy, combine

HEAD = "apiVersion: orchestrator.dev/v2\nkind: RuntimePolicy\nmetadata: {name: a}\nspec: "


def parse(spec):
    documents, diagnostics = parse_manifest((HEAD + spec).encode(), None)
    return documents[0].spec, diagnostics


def policy(**spec):
    return RuntimePolicy.model_validate(spec)


def metrics(**fields):
    return policy(observability={"process_metrics": fields})


def test_each_field_resolves_alone():
    system = [policy(handoff_enabled=False, attention_inbox_enabled=False), metrics(enabled=False)]
    own = [
        policy(handoff_enabled=True, mutating_resume_enabled=True),
        policy(mutating_resume_enabled=False),
        metrics(max_window_days=7),
    ]

    found = combine(system, own)

    assert (found.handoff_enabled, found.attention_inbox_enabled) == (True, False)
    assert (found.mutating_resume_enabled, found.elevated_resume_enabled) == (False, False)
    assert found.observability.process_metrics.model_dump() == {
        "enabled": False,
        "ui_telemetry_enabled": True,
        "max_window_days": 7,
        "retention_days": 90,
    }


@pytest.mark.parametrize("flag", SYSTEM_FLAGS)
@pytest.mark.parametrize("value", [True, False])
def test_session_flags_are_read_from_the_system_alone(flag, value):
    own = [policy(**{flag: not value})]

    assert getattr(combine([policy(**{flag: value})], own), flag) == value
    assert getattr(combine([], own), flag) == getattr(policy(), flag)


def test_so_is_the_retention_of_metrics():
    own = [metrics(retention_days=1, enabled=False)]

    found = combine([metrics(retention_days=5)], own).observability.process_metrics

    assert (found.retention_days, found.enabled) == (5, False)
    assert combine([], own).observability.process_metrics.retention_days == 90


@pytest.mark.parametrize(
    ("flag", "strict", "loose"),
    [("action_audit_mode", "enforced", "compatibility"), ("elevated_resume_enabled", False, True)],
)
def test_only_a_strict_value_that_the_system_wrote_binds(flag, strict, loose):
    def resolved(system, own):
        return getattr(
            combine([policy(**{flag: v}) for v in system], [policy(**{flag: own})]), flag
        )

    assert resolved([strict], loose) == resolved([loose], strict) == strict
    assert resolved([], loose) == resolved([strict, loose], loose) == loose


@pytest.mark.parametrize("flag", FLAGS)
def test_a_misspelt_or_misplaced_flag_is_an_error(flag):
    first, *rest = flag.split("_")
    typos = (flag[:-1], flag[1:], flag.upper(), flag.replace("_", "-"), flag.rpartition("_")[0])
    specs = [f"{{{key}: false}}" for key in (*typos, first + "".join(map(str.title, rest)))]
    specs += [f"{{{key}: {{{flag}: false}}}}" for key in ("observability", "features")]

    for spec in specs:
        [found] = parse(spec)[1]
        assert (found["level"], found["remedy"]) == ("error", f"Did you mean `spec.{flag}`?"), spec


@pytest.mark.parametrize(
    "spec",
    [
        "{audit_mode: enforced}",
        "{action_audit_mode: enforce}",
        "{handoff_enabled: 'false'}",
        "{handoff_enabled: no}",
        "{resume: {mutating_resume_enabled: false}}",
        "{process_metrics: {enabled: false}}",
        "{observabilty: {process_metrics: {enabled: false}}}",
        "{observability: {processMetrics: {enabled: false}}}",
        "{observability: {process_metrics: false}}",
        "{observability: {process_metrics: {enable: false}}}",
        "{observability: {process_metrics: {max_window_days: 366}}}",
        "{observability: {process_metrics: {retention_days: 0}}}",
    ],
)
def test_other_slips_are_errors_too(spec):
    assert [each["level"] for each in parse(spec)[1]] == ["error"]


def test_other_keys_are_kept_under_observability_and_dropped_elsewhere():
    spec, found = parse("{observability: {logging: {level: info}, tracing: null}, colour: red}")

    assert [(each["level"], each["field"]) for each in found] == [("warning", "spec.colour")]
    assert spec.stored() == {"observability": {"logging": {"level": "info"}, "tracing": None}}
    assert RuntimePolicy.model_validate(spec.stored()).stored() == spec.stored()
