import pytest

from orchestrator_core.manifests.documents import parse_manifest
from orchestrator_core.manifests.step import Step


def parse(kind, spec, metadata="{name: a}", project=None):
    text = f"apiVersion: orchestrator.dev/v2\nkind: {kind}\nmetadata: {metadata}\nspec: {spec}"
    return parse_manifest(text.encode(), project)


def problems(*args, **options):
    return [(each["level"], each["code"], each["field"]) for each in parse(*args, **options)[1]]


@pytest.mark.parametrize(
    ("kind", "spec", "code", "field"),
    [
        ("Workflow", "{steps: [{id: a, builtin: b}]}", "builtin_unknown", "spec.steps[0].builtin"),
        (
            "Workflow",
            "{steps: [{id: a, builtin: init_once, required_capability: b}]}",
            "step_semantic_conflict",
            "spec.steps[0].builtin",
        ),
        ("Workflow", "{}", "missing_field", "spec.steps"),
        ("Workflow", "{steps: []}", "empty_workflow", "spec.steps"),
        ("Workflow", "{steps: [a]}", "invalid_value", "spec.steps[0]"),
        ("Workflow", "{steps: [{id: a}, {id: a}]}", "duplicate_step_id", "spec.steps[1].id"),
        ("Workflow", "{steps: [{id: a}], max_parallel: 0}", "invalid_value", "spec.max_parallel"),
        ("Workflow", "{steps: [{id: a}], safty: {}}", "unknown_field", "spec.safty"),
        (
            "Workflow",
            "{steps: [{id: a}], loop: {mode: fixed}}",
            "missing_field",
            "spec.loop.max_cycles",
        ),
        (
            "Workflow",
            "{steps: [{id: a, worker_selector: {a: b}}]}",
            "unsupported_feature",
            "spec.steps[0].worker_selector",
        ),
        ("Workflow", "{steps: [{id: a, enabled: yes}]}", "invalid_value", "spec.steps[0].enabled"),
        ("Workflow", "{steps: [{id: a, prehok: {}}]}", "unknown_field", "spec.steps[0].prehok"),
        (
            "Workflow",
            "{steps: [{id: a, prehook: {when: '1 +'}}]}",
            "cel_invalid",
            "spec.steps[0].prehook.when",
        ),
        (
            "Workflow",
            "{steps: [{id: a, step_vars: {a: b}}]}",
            "legacy_pipeline_variables_removed",
            None,
        ),
        (
            "Workflow",
            "{steps: [{id: a, behavior: {on_failure: {action: set_status}}}]}",
            "missing_field",
            "spec.steps[0].behavior.on_failure.status",
        ),
        ("Workspace", "{qa_targets: []}", "CODE_REPO_WORK_DIR_REQUIRED", "spec.work_dir"),
        ("Workspace", "{work_dir: a, root_path: b}", "invalid_value", "spec.root_path"),
        ("Agent", "{capabilities: [a]}", "driver_config_invalid", "spec.command"),
        ("Agent", "{driver: {provider: api}}", "unsupported_feature", "spec.driver.provider"),
        ("Agent", "{command: a, prompt_delivery: mail}", "invalid_value", "spec.prompt_delivery"),
        ("Agent", "{command: a, env: [{name: A}]}", "missing_field", "spec.env[0]"),
        (
            "Agent",
            "{command: a, driver: {options: {cwd: ../x}}}",
            "driver_config_invalid",
            "spec.driver.options.cwd",
        ),
        (
            "Workflow",
            "{steps: [{id: a, command: x, approval: {question: Sure}}]}",
            "step_semantic_conflict",
            "spec.steps[0].approval",
        ),
        (
            "Workflow",
            "{steps: [{id: a, builtin: approval, command: x}]}",
            "step_semantic_conflict",
            "spec.steps[0].command",
        ),
        (
            "Workflow",
            "{steps: [{id: a, builtin: approval, timeout_secs: 5}]}",
            "invalid_value",
            "spec.steps[0].timeout_secs",
        ),
        ("StepTemplate", "{prompt: ' '}", "invalid_value", "spec.prompt"),
        ("ExecutionProfile", "{network_mode: deny}", "invalid_value", "spec.network_mode"),
        (
            "ExecutionProfile",
            "{mode: sandbox, network_mode: allowlist, network_allowlist: ['*.example.com']}",
            "invalid_value",
            "spec.network_allowlist[0]",
        ),
        ("RuntimePolicy", "{runner: {shel: /bin/sh}}", "unknown_field", "spec.runner.shel"),
        ("workflow", "{}", "unknown_kind", "kind"),
        ("Agent", "", "missing_field", "spec"),
    ],
)
def test_one_mistake_gives_one_error(kind, spec, code, field):
    assert problems(kind, spec) == [("error", code, field)]


def test_a_harmless_unknown_key_is_a_warning_with_a_suggestion():
    documents, found = parse("Workflow", "{steps: [{id: a, timeout_sec: 1, capture: []}]}")

    assert [(each["level"], each["remedy"]) for each in found] == [
        ("warning", "Did you mean `timeout_secs`?"),
        ("warning", "Move it to `behavior.captures`."),
    ]
    assert documents[0].spec.stored() == {"steps": [{"id": "a"}]}


def test_other_spellings_are_stored_under_the_first():
    assert parse("Workspace", "{root_path: x, ticket_dir: null}")[0][0].spec.stored() == {
        "work_dir": "x"
    }


def test_numbers_in_text_keep_their_spelling():
    spec = "{command: a, env: [{name: V, value: 1.10}], driver: {options: {env: {B: True}}}}"
    (agent,), found = parse("Agent", spec, "{name: a, labels: {v: 010}}")

    assert (
        agent.spec.driver.options.env | {"V": agent.spec.env[0].value},
        agent.metadata.labels,
        found,
    ) == (
        {"B": "True", "V": "1.10"},
        {"v": "010"},
        [],
    )


def test_the_project_comes_from_the_flag_or_the_document_but_not_both():
    assert parse("StepTemplate", "{prompt: a}", "{name: a, project: p}")[0][0].project == "p"
    assert problems("StepTemplate", "{prompt: a}", "{name: a, project: p}", project="q") == [
        ("error", "project_mismatch", "metadata.project")
    ]


@pytest.mark.parametrize(
    ("fields", "scope", "role"),
    [
        ({"id": "qa"}, "item", "qa"),
        ({"id": "run_qa", "type": "qa"}, "task", "qa"),
        ({"id": "review", "required_capability": "qa_testing"}, "item", "qa"),
        ({"id": "lint"}, "task", "build"),
        ({"id": "fix", "scope": "task", "type": "other"}, "task", "fix"),
        ({"id": "anything"}, "task", None),
    ],
)
def test_scope_and_role_follow_from_id_and_capability(fields, scope, role):
    assert (Step(**fields).effective_scope, Step(**fields).role) == (scope, role)


@pytest.mark.parametrize(
    ("rest", "code", "field"),
    [
        ("{id: b, chain_steps: [{id: a}]}]", "duplicate_step_id", "steps[1].chain_steps[0].id"),
        ("], dynamic_steps: [{id: a, step_type: x}]", "duplicate_step_id", "dynamic_steps[0].id"),
        ("{id: b, depends_on: [z]}]", "unknown_reference", "steps[1].depends_on"),
        ("{id: qa}, {id: b, depends_on: [a]}]", "unknown_reference", "steps[2].depends_on"),
        ("{id: qa, depends_on: [a]}]", "invalid_value", "steps[1].depends_on"),
        ("{id: b, depends_on: [b]}]", "dependency_cycle", "steps[1].depends_on"),
        ("{id: b, retry: {max_attempts: 0}}]", "invalid_value", "steps[1].retry.max_attempts"),
        (
            "{id: b, is_guard: true,"
            " behavior: {post_actions: [{type: generate_items, from_var: v}]}}]",
            "invalid_value",
            "steps[1]",
        ),
        ("{id: item_select}]", "missing_field", "steps[1].item_select_config"),
        (
            "{id: item_select, item_select_config: {strategy: threshold, metric_var: m}}]",
            "missing_field",
            "steps[1].item_select_config.threshold",
        ),
        (
            "{id: b, behavior: {post_actions: [{type: spawn_task}]}}]",
            "missing_field",
            "steps[1].behavior.post_actions[0].goal",
        ),
        ("], loop: {max_cycles: 1, guard: {max_cycles: 2}}", "invalid_value", "loop.max_cycles"),
        ("], adaptive: {enabled: true}", "missing_field", "adaptive.planner_agent"),
        (
            "], item_isolation: {branch_prefix: a..b}",
            "invalid_value",
            "item_isolation.branch_prefix",
        ),
        ("], safety: {invariants: [{id: i}]}", "missing_field", "safety.invariants[0].check"),
        (
            "], safety: {invariants: [{id: i, check: {command: c, expects: 1}}]}",
            "unknown_field",
            "safety.invariants[0].check.expects",
        ),
        (
            "], safety: {profile: self_referential_probe, checkpoint_strategy: git_tag}",
            "self_ref.probe_shape",
            "steps[0]",
        ),
    ],
)
def test_one_mistake_in_a_workflow_gives_one_error(rest, code, field):
    spec = "{steps: [{id: a}, " + rest + "}"

    assert problems("Workflow", spec) == [("error", code, f"spec.{field}")]


def test_each_removed_way_of_passing_values_is_named():
    child = (
        "{id: b, enabled: false, store_inputs: [x], behavior: {post_actions: [{type: store_put}]}}"
    )
    _, found = parse("Workflow", f"{{steps: [{{id: a, step_vars: {{}}, chain_steps: [{child}]}}]}}")

    assert [each["message"] for each in found] == [
        "step 'b' uses store_inputs",
        "step 'b' uses a store_put post-action",
    ]


def test_an_invariant_is_stored_as_it_can_be_read_again():
    invariant = "{name: i, check: {command: c, expect: 1.0}, on_violation: halt}"
    (workflow,), _ = parse(
        "Workflow", f"{{steps: [{{id: a}}], safety: {{invariants: [{invariant}]}}}}"
    )
    stored = workflow.spec.stored()

    assert stored["safety"]["invariants"][0]["check"] == {"command": "c", "expect": "1.0"}
    assert type(workflow.spec).model_validate(stored) == workflow.spec
