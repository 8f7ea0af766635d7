import json

import pytest

from orchestrator_bus import Code, OrchestratorError
from support.install import resource

BAD = """\
apiVersion: orchestrator.dev/v2
kind: StepTemplate
metadata: {name: fine}
spec: {prompt: text}
---
apiVersion: orchestrator.dev/v2
kind: Workspace
metadata: {name: other}
spec:
  root_path: no/such/place
  qa_targets: [../outside]
---
apiVersion: orchestrator.dev/v2
kind: Workflow
metadata: {name: flow}
spec:
  steps:
    - id: a
      required_capability: nobody
      timeout_secs: soon
    - id: a
      command: make
      execution_profile: absent
      prehook: {when: "1 +"}
"""


def apply(project, *documents, flags=()):
    return project.cli("apply", "-f", "-", *flags, stdin=json.dumps(documents))


def test_a_bad_manifest_gives_all_its_errors_and_stores_nothing(project):
    (project.path / "bad.yaml").write_text(BAD)

    done = project.cli("apply", "-f", "bad.yaml")

    expected = [
        ("[work_dir_not_found] workspace 'other' spec.root_path", 10),
        ("[path_outside_workspace] workspace 'other' spec.qa_targets", 11),
        ("[capability_no_agent] workflow 'flow' spec.steps[0].required_capability", 19),
        ("[invalid_value] workflow 'flow' spec.steps[0].timeout_secs", 20),
        ("[duplicate_step_id] workflow 'flow' spec.steps[1].id", 21),
        ("[unknown_reference] workflow 'flow' spec.steps[1].execution_profile", 23),
        ("[cel_invalid] workflow 'flow' spec.steps[1].prehook.when", 24),
    ]
    for line, (start, number) in zip(done.stderr.splitlines(), expected, strict=False):
        assert line.startswith(f"Error: {start} ")
        assert line.partition(f"(bad.yaml:{number}). ")[2], "it has a place and a remedy"
    assert (done.returncode, done.stdout) == (1, "")
    assert "has 7 errors" in done.stderr
    assert project.cli("get", "steptemplates", "-o", "json").stdout == "[]\n"
    assert project.cli("manifest", "validate", "-f", "bad.yaml").stdout == "Validation failed\n"


def test_apply_says_what_it_did_and_the_version_rises_only_on_a_change(own_project):
    project = own_project()
    first, second = (resource("StepTemplate", "t", prompt=text) for text in "ab")

    assert [
        apply(project, each, flags=flags).stdout
        for each, flags in [(first, ["--dry-run"]), (first, []), (first, []), (second, [])]
    ] == [
        "steptemplate/t would be created (dry run) (project: default)\n",
        "steptemplate/t created (project: default)\nconfiguration version: 2\n",
        "steptemplate/t unchanged (project: default)\nconfiguration version: 2\n",
        "steptemplate/t updated (project: default)\nconfiguration version: 3\n",
    ]
    assert project.install.json("describe", "steptemplate", "t")["generation"] == 2


def test_warnings_do_not_stop_an_apply(project):
    project.agent("true")
    steps = [{"id": "work", "template": "absent", "prehook": {"when": "typo > 1"}, "colour": "red"}]

    done = apply(project, resource("Workflow", "w", steps=steps))

    assert done.returncode == 0
    assert {line.split()[1] for line in done.stderr.splitlines()} == {
        "[template_not_found]",
        "[cel_unknown_variable]",
        "[unknown_field]",
    }
    assert "[template_not_found]" in project.cli("task", "create").stderr


def test_a_change_that_breaks_a_stored_workflow_is_refused_but_old_breakage_blocks_nothing(project):
    project.agent("true")
    project.workflow({"id": "work"})

    assert (
        "stored workflow 'default'"
        in apply(project, resource("Agent", "agent", command="true")).stderr
    )

    assert (
        "Warning: [capability_no_agent]" in project.cli("delete", "agent/agent", "--force").stderr
    )
    assert apply(project, resource("Agent", "other", command="true")).returncode == 0


def test_prune_deletes_only_the_kinds_in_the_file_and_nothing_in_use(project):
    flows = [resource("Workflow", name, steps=[{"id": "a", "command": "true"}]) for name in "ab"]
    project.apply(*flows)
    task = project.create(workflow="b", start=False)
    assert "[resource_in_use]" in apply(project, flows[0], flags=["--prune"]).stderr
    project.install.ok("task", "cancel", task)

    assert (
        f"workflow/b deleted (project: {project.name})"
        in apply(project, flows[0], flags=["--prune"]).stdout
    )
    assert json.loads(project.cli("get", "ws", "-o", "json").stdout) == ["default"]


def test_policy_fields_resolve_one_by_one(project):
    project.apply(
        resource("RuntimePolicy", "a", runner={"shell": "/bin/sh", "allowed_shells": ["/bin/sh"]})
    )
    project.apply(resource("RuntimePolicy", "b", runner={"redaction_patterns": ["colour"]}))

    assert (
        project.run("echo $0 colour=red token=1")["stdout"]
        == b"/bin/sh colour=[REDACTED] token=1\n"
    )
    with pytest.raises(OrchestratorError) as caught:
        project.apply(resource("RuntimePolicy", "c", runner={"shell": "/bin/bash"}))
    assert caught.value.code == Code.INVALID_MANIFEST
    assert caught.value.diagnostics[0]["code"] == "runner_policy_violation"


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_an_export_applies_as_unchanged(project, form):
    project.agent(
        "echo '多行'\n  on: off \n",
        env=[{"name": "A", "value": "1e3"}],
        capabilities=["work", "0o7", "1e3", "no"],
    )
    project.workflow({"id": "work", "behavior": {"on_failure": {"action": "continue"}}})

    exported = project.cli("manifest", "export", "-o", form).stdout
    done = project.install.json("apply", "-f", "-", stdin=exported)

    assert [each["action"] for each in done["changes"]] == ["unchanged"] * 4


def test_get_filters_by_labels_and_projects_are_apart(project, daemon):
    labelled = resource("Agent", "dev", command="true")
    labelled["metadata"]["labels"] = {"env": "dev", "team": "a"}
    project.apply(labelled, resource("Agent", "plain", command="true"))

    assert daemon.json("g", "agents", "-p", project.name, "-l", "env=dev,team=a") == ["dev"]
    assert "agent not found: dev (project: default)" in daemon.fails("desc", "agent/dev")
    assert "unknown resource kind 'gadgets'" in daemon.fails("get", "gadgets")
    assert "project not found: nowhere" in daemon.fails("get", "agents", "-p", "nowhere")


def test_delete_asks_first_and_a_project_takes_everything_with_it(project, daemon):
    task = project.run("true")["task"]["id"]
    reference = f"project/{project.name}"

    assert "Add --force" in daemon.fails("delete", reference)
    assert "with 2 resource(s) and 1 task(s)" in daemon.ok("delete", reference, "--dry-run")
    daemon.ok("rm", reference, "--force")

    assert "task not found" in daemon.fails("task", "info", task)
    assert project.name not in daemon.json("get", "projects")
    assert (
        daemon.json("audit", "list", "-p", project.name)[0]["action"] == "resource.project.delete"
    )
