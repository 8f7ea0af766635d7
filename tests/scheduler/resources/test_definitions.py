import json
import uuid

import psutil
import pytest

from support.install import is_alive, resource, wait_for
from support.resources import apply, definition, instance, problems

CHECKLISTS = """\
apiVersion: review.example.org/v1
kind: Checklist
metadata:
  name: release
  labels: {team: web}
spec:
  checks:
    - {title: changelog, ask: "Does it mention {feature}?", tags: [docs]}
---
apiVersion: orchestrator.dev/v2
kind: CustomResourceDefinition
metadata:
  name: checklists.review.example.org
spec:
  kind: Checklist
  plural: checklists
  short_names: [cl]
  group: review.example.org
  versions:
    - name: v1
      served: true
      schema:
        type: object
        required: [checks]
        properties:
          checks:
            type: array
            minItems: 1
            items:
              type: object
              required: [title, ask]
              properties:
                title: {type: string}
                ask: {type: string}
                tags: {type: array, items: {type: string}}
      cel_rules:
        - rule: "size(self.checks) < 2"
          message: 最多一项检查
"""


@pytest.fixture
def kind():
    """Definitions are global, and the daemon is shared."""
    return f"K{uuid.uuid4().hex[:8]}"


def test_a_custom_kind_from_its_definition_to_its_deletion(install, database_flags):
    install.start(*database_flags)
    assert install.ok("apply", "-f", "-", stdin=CHECKLISTS).splitlines()[:2] == [
        "checklist/release created",
        "crd(Checklist)/checklists.review.example.org created",
    ]
    install.kill("scheduler")

    for word in ("checklists", "cl", "CheckList"):
        assert install.json("get", word) == ["release"]
    assert install.json("get", "cl", "-l", "team=web", "-p", "default") == ["release"]
    assert install.json("get", "cl", "-l", "team=other") == []
    shown = install.json("describe", "checklist", "release")
    assert shown["apiVersion"] == "review.example.org/v1"
    assert shown["spec"]["checks"][0]["tags"] == ["docs"]
    again = install.json("apply", "-f", "-", stdin=install.ok("manifest", "export"))
    assert [(each["kind"], each["action"]) for each in again["changes"]] == [
        (kind, "unchanged") for kind in ("CustomResourceDefinition", "Checklist", "Project")
    ]

    wrong_type = install.fails("apply", "-f", "-", stdin=CHECKLISTS.replace("[docs]", "[7]"))
    assert "[schema_violation] checklist 'release' spec.checks[0].tags[0] 7 is not" in wrong_type
    assert ":8)" in wrong_type
    two = CHECKLISTS.replace("  checks:\n", "  checks:\n    - {title: a, ask: b}\n", 1)
    assert "breaks a rule: 最多一项检查" in install.fails("apply", "-f", "-", stdin=two)

    crd = "crd/checklists.review.example.org"
    assert "[resource_in_use]" in install.fails("delete", crd, "--force")
    assert install.ok("delete", "checklist", "release") == "checklist/release deleted\n"
    install.ok("delete", crd, "--force")
    assert "unknown resource kind" in install.fails("get", "cl")
    record = install.json("audit", "list", "-p", "_system", "--target-type", "checklist")[0]
    assert (record["action"], record["target_id"]) == ("resource.delete", "release")


@pytest.mark.parametrize(
    ("fields", "code", "field"),
    [
        ({"plural": "agents"}, "crd_conflict", "spec.plural"),
        ({"plural": "triggers"}, "crd_conflict", "spec.plural"),
        ({"short_names": ["x9", "W-F"]}, "crd_conflict", "spec.short_names[1]"),
        ({"group": "orchestrator.dev", "versions": [{"name": "v2"}]}, "crd_conflict", "spec.group"),
        ({"builtin": True}, "invalid_value", "spec.builtin"),
        ({"scope": "galaxy"}, "invalid_value", "spec.scope"),
        ({"versions": None}, "missing_field", "spec.versions"),
        ({"versions": [{"name": "v1", "served": False}]}, "invalid_value", "spec.versions"),
        ({"versions": [{"name": "v1"}] * 2}, "invalid_value", "spec.versions[1].name"),
        ({"schema": {"type": "text"}}, "invalid_value", "spec.versions[0].schema.type"),
        ({"schema": {"$ref": "#"}}, "invalid_value", "spec.versions[0].schema"),
        ({"rules": [{"rule": "1 +"}]}, "cel_invalid", "spec.versions[0].cel_rules[0].rule"),
        ({"rules": [{"rule": "size > 1"}]}, "cel_invalid", "spec.versions[0].cel_rules[0].rule"),
    ],
)
def test_a_bad_definition_gives_one_error_and_its_instances_none(
    project, kind, fields, code, field
):
    assert problems(project, instance(kind, "a"), definition(kind, **fields)) == [(code, field)]


def test_names_that_are_taken(project, kind):
    project.apply(definition(kind, short_names=[f"s{kind}"]))
    same_kind = definition(kind, plural=f"other{kind}") | {"metadata": {"name": "another"}}

    assert problems(project, same_kind) == [("crd_conflict", "spec.kind")]
    assert problems(project, definition("Agent", plural="x")) == [("crd_conflict", "spec.kind")]
    assert problems(project, definition(f"X{kind}", plural=f"s{kind}")) == [
        ("crd_conflict", "spec.plural")
    ]
    assert problems(project, instance(f"Y{kind}", "a")) == [("unknown_kind", "kind")]


def test_an_instance_needs_a_served_version_and_passes_that_one_s_schema(project, kind):
    versions = [{"name": "v0", "served": False}, {"name": "v1"}]
    project.apply(
        definition(kind, versions=[*versions, {"name": "v2", "schema": {"required": ["n"]}}])
    )

    for wrong in (instance(kind, "a", version="v0"), resource(kind, "a")):
        assert problems(project, wrong) == [("invalid_api_version", "apiVersion")]
    assert problems(project, instance(kind, "a", version="v2")) == [("schema_violation", "spec")]
    assert problems(project, *[instance(kind, "a")] * 2) == [("duplicate_resource", None)]
    actions = [
        project.apply(instance(kind, "a", **spec))["changes"][0]["action"]
        for spec in ({"n": 1}, {"n": 1}, {"n": True}, {"n": True, "version": "v2"})
    ]
    assert actions == ["created", "unchanged", "updated", "updated"]


def test_namespaced_instances_belong_to_a_project_and_others_to_none(project, daemon, kind):
    shared = f"G{kind}"
    project.apply(definition(kind, scope="namespaced"), definition(shared))
    project.apply(*(instance(each, name) for each in (kind, shared) for name in "ab"))
    assert (daemon.json("get", kind), daemon.json("get", shared)) == ([], ["a", "b"])

    pruned = apply(project, instance(kind, "a"), instance(shared, "a"), flags=["--prune"]).stdout

    assert [line for line in pruned.splitlines() if "deleted" in line] == [
        f"{kind.lower()}/b deleted (project: {project.name})"
    ]
    exported = json.loads(project.cli("manifest", "export", "-o", "json").stdout)
    assert [each["kind"] for each in exported] == ["Project", "Workspace", kind]
    daemon.ok("delete", f"project/{project.name}", "--force")
    daemon.ok("delete", f"crd/{kind.lower()}s.test.example", "--force")


def test_a_singleton_has_one_instance(project, kind):
    project.apply(definition(kind, scope="singleton"), instance(kind, "a"))

    assert problems(project, instance(kind, "b")) == [("invalid_value", None)]
    assert project.apply(instance(kind, "a", n=1))["changes"][0]["action"] == "updated"


def test_a_definition_cannot_change_so_as_to_break_its_instances(project, kind):
    project.apply(definition(kind), instance(kind, "a", n=1), instance(kind, "b"))
    stricter = definition(kind, {"required": ["n"]})
    renamed = definition(f"R{kind}") | {"metadata": stricter["metadata"]}

    assert f"stored {kind.lower()} 'b' spec 'n' is a required" in apply(project, stricter).stderr
    assert problems(project, renamed) == [("resource_in_use", "spec.kind")]
    for fields, expected in [
        ({"scope": "namespaced"}, [("resource_in_use", "spec.scope")]),
        ({"scope": "singleton"}, [("invalid_value", None)]),
        ({"versions": [{"name": "v2"}]}, [("invalid_api_version", "apiVersion")] * 2),
    ]:
        assert problems(project, definition(kind, **fields)) == expected
    assert apply(project, stricter, instance(kind, "b", n=2)).returncode == 0


def test_a_check_without_end_holds_up_no_task_and_is_refused(own_project):
    project = own_project()
    install = project.install
    backtracking = {"additionalProperties": {"pattern": "^(?=(a+)+$)"}}
    documents = [instance("Slow", f"n{n}", text="a" * 60 + "!") for n in range(50)]
    (install.home / "slow.json").write_text(
        json.dumps([definition("Slow", backtracking), *documents])
    )
    applying = install.spawn("orchestrator", "apply", "-f", "slow.json")
    (checker,) = wait_for(psutil.Process(install.pid("scheduler")).children)
    wait_for(lambda: checker.cpu_times().user > 1)

    assert project.run("true")["status"] == "completed"
    assert applying.poll() is None
    assert applying.wait(60) == 1
    assert install.log.count("could not be checked within 3 s") == 1


def test_the_checking_process_ends_with_its_scheduler(own_project):
    project = own_project()
    project.apply(definition("Plain", {"type": "object"}))
    (checker,) = psutil.Process(project.install.pid("scheduler")).children()

    project.install.kill("scheduler")

    wait_for(lambda: not is_alive(checker.pid))
