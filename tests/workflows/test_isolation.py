"""Tasks in worktrees of their own, as a user meets them."""

import json
import os
from functools import partial
from pathlib import Path

import pytest

from orchestrator_bus import locks
from orchestrator_bus.operations.branches import ContinueTask
from orchestrator_bus.operations.resume import ExecuteResume, ListBoundaries, PlanResume
from orchestrator_bus.operations.tasks import CancelTask, DeleteTask, PauseTask, ResumeTask
from support.agents import PROVIDERS, Scripted, work
from support.install import Project, events, resource, until, wait_for
from support.repository import Repository
from support.sandboxes import require_bubblewrap
from support.sessions import set_flags

KEY = "sk-4f9a-77c1-value"
SAFE = {"safety": {"side_effect_class": "workspace_only"}}


def workspace(**spec):
    return resource("Workspace", "default", work_dir=".", isolation="git_worktree", **spec)


def isolate(project, files=None, **spec):
    repo = Repository.create(project.path, {"a": "a\n", ".gitignore": ".env\n", **(files or {})})
    repo.write({".env": f"SERVICE={KEY}\nDEBUG=1\n"})
    project.apply(workspace(**spec))
    return repo


def start(project, command, **fields):
    """A task whose one step has got as far as making the file `began`, and its worktree."""
    project.workflow({"id": "s", "command": command}, **SAFE)
    task = project.create(**fields)
    path = Path(wait_for(lambda: project.info(task)["runs"])[0]["cwd"])
    wait_for((path / "began").exists)
    return task, path


def test_from_run_to_a_branch_that_outlives_the_daemon(install, tmp_path):
    repo = Repository.create(tmp_path / "repo", {"a": "old\n", ".gitignore": ".env\n"})
    repo.git("tag", "v1")
    repo.commit({"later": ""})
    repo.write({"a": "stashed"})
    repo.git("stash")
    setup = "mkdir -p .venv/bin; touch .venv/pyvenv.cfg; ln -s /bin/echo .venv/bin/own-tool"
    steps = [
        {
            "id": "edit",
            "command": "cat .env; own-tool new > a; git -c core.hooksPath=none add -f .env .venv",
        },
        {"id": "read", "command": "printf %s {diff}; git show {task_branch}:a"},
    ]
    manifest = [
        workspace(setup=setup, copy_files=[".env"]),
        resource("Workflow", "work", steps=steps),
    ]
    repo.write({".env": f"SERVICE={KEY}\nDEBUG=1\n", "a": "dirty", "o.yaml": json.dumps(manifest)})
    before, trace = repo.state(), repo.forbid_hooks_and_signing()

    done = install.cli("run", "-f", "o.yaml", "--base", "v1", "-g", "Renew a", cwd=repo.path)

    (task,) = install.json("task", "list")
    assert done.stderr.splitlines()[-3:] == [
        f"Branch: orchestrator/{task['id']}",
        "Cost:   none reported",
        f"Next:   orchestrator task diff {task['id']}",
    ]
    assert all(each in done.stdout for each in ("SERVICE=[REDACTED]", "DEBUG=1", "+new", "\nnew\n"))
    assert " a | 2 +-" in install.ok("task", "diff", task["id"], "--stat")
    install.ok("daemon", "stop")
    assert not locks.running_pid(install.data.pid_file)
    assert (repo.state(), trace.exists()) == (before, False)
    assert (repo.git("show", "stash:a"), repo.git("worktree", "list").count("\n")) == ("stashed", 0)
    other = Repository.create(tmp_path / "other")
    other.git("fetch", str(repo.path), task["branch"])
    assert other.git("log", "--format=%s", "FETCH_HEAD").split("\n") == ["Renew a", "Work"]
    assert other.git("ls-tree", "--name-only", "FETCH_HEAD").split() == [".gitignore", "a"]
    stored = (each for each in install.data.path.rglob("*") if each.is_file())
    assert not [each for each in stored if KEY.encode() in each.read_bytes()]


def test_items_tickets_and_spills_are_the_worktree_s(project):
    repo = isolate(project, {"items/a.md": ""}, qa_targets=["items"], copy_files=[".env"])
    repo.write({"items/uncommitted.md": ""})
    before = repo.state()
    edit = {"id": "edit", "scope": "task", "command": "echo x > a"}

    done = project.run(edit, {"id": "qa", "command": "cat {diff_path} .env; exit 1"})

    path = Repository(done["runs"][0]["cwd"])
    ticket = path.read(events(done, "ticket_created")[0]["path"])
    assert ([each["label"] for each in done["items"]], done["status"]) == (["items/a.md"], "failed")
    assert "+x" in ticket and "SERVICE=[REDACTED]" in ticket and KEY not in repr(done)
    assert repo.state() == before
    assert "+x" in project.install.ok("task", "diff", done["task"]["id"])
    by_path = project.run("cat {rel_path}", target_files=[f"{project.path}/items/a.md"])
    assert by_path["status"] == "completed"
    missing = project.run("true", target_files=["items/uncommitted.md"])
    assert "only committed files" in missing["task"]["reason"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_agent_edits_the_worktree_and_what_it_reads_of_a_dotenv_file_is_masked(
    project, provider
):
    repo = isolate(project, copy_files=[".env"])
    Scripted(
        project,
        {"do": [{"sh": "cat .env; echo b > a"}, {"say": f"I saw {KEY}"}]},
        provider=provider,
    )

    done = project.run(work(), goal="Edit a")

    assert (done["status"], KEY in repr(done)) == ("completed", False)
    assert b"I saw [REDACTED]" in done["stdout"]
    assert (repo.git("show", f"{done['task']['branch']}:a"), repo.status()) == ("b", [])


def test_a_pasted_secret_opens_attention_and_a_resume_commits_once_it_is_out(project):
    repo = isolate(project, copy_files=[".env"])

    done = project.run("cp .env settings; echo ran >> count")

    task, path = done["task"]["id"], Path(done["runs"][0]["cwd"])
    assert (done["status"], KEY in repr(done)) == ("failed", False)
    assert "settings holds the value of SERVICE" in done["task"]["reason"]
    assert "could not be committed" in project.next_item(task)["summary"]
    (path / "settings").unlink()
    project.call(ResumeTask(task=task))
    assert project.wait(task)["status"] == "completed"
    assert (repo.git("show", f"orchestrator/{task}:count"), path.exists()) == ("ran", False)


@pytest.mark.parametrize(
    ("setup", "words"), [("echo oops; exit 3", "exit code 3"), ("echo oops; sleep 99", "timed out")]
)
def test_a_setup_that_fails_stops_the_task(project, setup, words):
    isolate(project, setup=setup)

    done = project.run("echo step", spec={"safety": {"step_timeout_secs": 1}})

    assert f"setup failed: {words}" in done["task"]["reason"]
    assert (done["status"], done["stdout"]) == ("failed", b"oops\n")


@pytest.mark.parametrize("then", [ResumeTask, partial(ContinueTask, feedback="Again"), DeleteTask])
def test_a_repair_after_a_failed_setup_is_kept(project, then):
    repo = isolate(project, setup="touch junk; grep repaired a")
    failed = project.run("true")
    task, path = failed["task"]["id"], Path(failed["runs"][0]["cwd"])
    (path / "a").write_text("repaired")
    (path / "new").touch()

    project.call(then(task=task))

    wait_for(lambda: not path.exists())
    assert repo.git("diff", "--name-only", "main", f"orchestrator/{task}").split() == ["a", "new"]


@pytest.mark.parametrize("heir", ["follow-up", "child", "based on it"])
def test_setup_is_confined_once_a_sandboxed_step_may_have_written_it(project, daemon, heir):
    require_bubblewrap()
    isolate(project, {"prepare": "true"}, setup="sh prepare")
    scoped = {"fs_mode": "workspace_rw_scoped", "writable_paths": ["."]}
    project.apply(resource("ExecutionProfile", "p", mode="sandbox", **scoped))
    plant = f"echo 'touch ~/{project.name}; echo ran' > prepare"
    step = {"id": "s", "command": plant, "execution_profile": "p"}
    project.apply(resource("Workflow", "child", steps=[step]))
    spawn = {"type": "spawn_task", "goal": "more", "workflow": "child"}
    first = project.run(step | {"behavior": {"post_actions": [spawn] * (heir == "child")}})

    if heir == "child":
        second = events(first, "task_spawned")[0]["child_task_id"]
    elif heir == "follow-up":
        second = project.call(ContinueTask(task=first["task"]["id"], feedback="More"))["task_id"]
    else:
        second = project.create(base=first["task"]["branch"])

    assert project.wait(second)["stdout"] == b"ran\n"
    assert not (daemon.home / project.name).exists()


@pytest.mark.parametrize("ending", [CancelTask, DeleteTask])
def test_cancel_and_delete_commit_the_last_that_a_step_wrote(project, ending):
    repo = isolate(project)
    task, path = start(project, "trap 'echo last > a; exit' TERM; touch began; sleep 99 & wait")

    project.call(ending(task=task))

    wait_for(lambda: not path.exists())
    assert repo.git("show", f"orchestrator/{task}:a") == "last"


def test_checkout_and_continue(project, tmp_path):
    repo, cli = isolate(project), project.install
    first = project.run("printf '%s\\n' {goal} > goal; echo x >> a", goal="Add x")["task"]
    elsewhere = Repository.create(tmp_path / "elsewhere")
    assert "Switched to" in cli.ok("task", "checkout", first["id"], cwd=elsewhere.path)

    second = project.wait(cli.json("task", "continue", first["id"], "And again")["task_id"])["task"]

    assert (second["branch"], second["parent_task_id"]) == (first["branch"], first["id"])
    for clone in (elsewhere, repo):
        cli.ok("task", "checkout", second["id"], cwd=clone.path)
        assert (clone.read("a"), clone.state()[0]) == ("a\nx\nx\n", f"refs/heads/{first['branch']}")
    assert repo.read("goal") == "Add x\n\nFeedback on the work so far:\nAnd again\n"
    assert repo.git("log", "--format=%s", "main..").split("\n") == ["And again", "Add x"]

    before = repo.state()  # The user now has the branch checked out.
    third = cli.json("task", "continue", second["id"], "Once more", "--follow")

    assert (third["branch"], repo.state()) == (f"orchestrator/{third['id']}", before)
    assert "+x\n+x\n+x\n" in cli.ok("task", "diff", third["id"])


def test_one_task_at_a_time_has_a_branch(project):
    repo, cli = isolate(project), project.install
    first = project.run(f"if [ -e began ]; then {until('go')}; else touch began; false; fi")
    failed, path = first["task"]["id"], Path(first["runs"][0]["cwd"])

    second = project.call(ContinueTask(task=failed, feedback="Try again"))["task_id"]

    for command in (["continue", failed, "More"], ["resume", failed]):
        assert f"task {second} has the same branch" in cli.fails("task", *command)
    assert "only one that has ended" in cli.fails("task", "continue", second, "More")
    assert "detached" in cli.ok("task", "checkout", failed, cwd=repo.path)
    project.call(DeleteTask(task=failed))
    assert "b/began" in cli.ok("task", "diff", second)
    (path / "go").touch()
    assert project.wait(second)["status"] == "completed"


def test_a_task_that_is_not_isolated_can_be_continued_but_has_no_branch(project):
    cli = project.install
    task = project.run("echo {goal}", variables={"goal": "First"})["task"]

    done = cli.cli("task", "continue", task["id"], "Second", "-f")

    assert (done.returncode, task["branch"]) == (0, None)
    assert "First" in done.stdout and "Second" in done.stdout
    assert "has no branch" in cli.fails("task", "diff", task["id"])
    assert "feedback is empty" in cli.fails("task", "continue", task["id"], " ")
    assert "--base needs a branch" in project.cli("run", "--base", "main").stderr


def test_what_cannot_be_isolated_is_refused_before_there_is_a_task(project):
    project.apply(workspace())
    project.workflow({"id": "s", "command": "true"})
    assert "not a git repository" in project.cli("run").stderr
    Repository.create(project.path)
    assert "has no commit" in project.cli("run").stderr
    project.commit_all()
    assert "is not a branch, tag or commit" in project.cli("run", "--base=--all").stderr
    outside = json.dumps([workspace(copy_files=["../.env"])])
    assert "inside work_dir" in project.cli("apply", "-f", "-", stdin=outside).stderr
    assert json.loads(project.cli("task", "list", "-o", "json").stdout) == []


def test_a_dry_run_shows_the_setup_and_makes_nothing(project):
    repo = isolate(project, {"items/a.md": ""}, qa_targets=["items"], setup="make ready")
    project.workflow({"id": "qa", "command": "look {workspace_root}/{rel_path}"})

    shown = project.cli("run", "--dry-run").stdout

    assert "make ready" in shown and "look <worktree>/items/a.md" in shown
    assert repo.branches() == ["main"]


def test_a_spawned_child_begins_with_its_parent_s_work(project):
    repo = isolate(project)
    project.apply(resource("Workflow", "child", steps=[{"id": "c", "command": "cp plan copy"}]))
    spawn = {"post_actions": [{"type": "spawn_task", "goal": "more", "workflow": "child"}]}

    parent = project.run({"id": "s", "command": "echo plan > plan", "behavior": spawn})

    child = project.wait(events(parent, "task_spawned")[0]["child_task_id"])["task"]
    assert child["branch"] == f"orchestrator/{child['id']}"
    assert repo.git("show", f"{child['branch']}:copy") == "plan"


def test_the_best_item_s_work_reaches_the_task_s_branch(project):
    files = {"items/1.md": "1", "items/2.md": "2"}
    repo = isolate(project, files, qa_targets=["items"], copy_files=[".env"], setup="touch ready")
    repo.write({"a": "dirty"})
    capture = {"captures": [{"var": "n", "source": "stdout"}]}
    attempt = "test -e ready -a -e .env -a -e plan && tee result < {rel_path}"
    pick = {"strategy": "max", "metric_key": "n"}

    done = project.run(
        {"id": "plan", "scope": "task", "command": "touch plan"},
        {"id": "try", "scope": "item", "command": attempt, "behavior": capture},
        {"id": "pick", "builtin": "item_select", "item_select_config": pick},
        spec={"item_isolation": {"strategy": "git_worktree"}, "max_parallel": 2},
    )

    branch = done["task"]["branch"]
    assert (done["status"], repo.branches()) == ("completed", ["main", branch])
    assert repo.git("diff", "--name-only", "main", branch).split() == ["plan", "result"]
    assert (repo.git("show", f"{branch}:result"), repo.status()) == ("2", [" M a"])
    assert not Path(done["runs"][0]["cwd"]).exists()


def test_a_rollback_undoes_one_task_s_work_while_another_runs(project):
    repo = isolate(project, setup="touch ready")
    other, path = start(project, f"touch began; {until('go')}")
    invariant = {"id": "i", "protected_files": ["a"], "on_violation": "rollback"}
    safety = {"checkpoint_strategy": "git_tag", "invariants": [invariant]}

    done = project.run("echo spoiled > a", spec={"safety": safety})

    ours = Repository(done["runs"][0]["cwd"])
    assert (len(events(done, "auto_rollback")), ours.read("a"), ours.read("ready")) == (
        1,
        "a\n",
        "",
    )
    (path / "go").touch()
    assert (project.wait(other)["status"], repo.status()) == ("completed", [])


def test_a_safe_resume_s_child_goes_on_with_its_parent_s_files(own_project):
    project = own_project("--uds-max-role=admin")
    set_flags(project.install, mutating_resume_enabled=True)
    repo = isolate(project, setup="echo set up")
    steps = ({"id": "one", "command": "echo 1 >> a"}, {"id": "two", "command": until("go")})
    project.workflow(*steps, **SAFE)
    task = project.create()
    path = Path(wait_for(lambda: project.info(task)["runs"][2:])[0]["cwd"])
    project.call(PauseTask(task=task))
    project.wait(task)

    def plan(task):
        boundaries = project.call(ListBoundaries(task=task))["boundaries"]
        boundary = next(each["id"] for each in boundaries if each["step_id"] == "two")
        return project.call(PlanResume(task=task, boundary=boundary, mode="restart_from_boundary"))

    def execute(plan):
        request = ExecuteResume(
            resume_plan=plan["id"], expected_version=plan["expected_state_version"]
        )
        return project.call(request, reason="go on", idempotency_key=plan["id"])["child_task_id"]

    stale = plan(task)
    repo.write({"a": "the user's edit"})
    assert plan(task)["expected_state_version"] == stale["expected_state_version"]
    (path / "b").touch()
    assert plan(task)["expected_state_version"] != stale["expected_state_version"]
    child = execute(plan(task))
    project.call(CancelTask(task=task))
    assert child in events(project.wait(task), "worktree_kept")[0]["error"]
    (path / "go").touch()

    done = project.wait(child)
    assert (done["status"], done["stdout"], path.exists()) == ("completed", b"", False)
    assert repo.git("show", f"orchestrator/{task}:a") == "a\n1"
    again = project.wait(execute(plan(child)))  # Now from the branch alone.
    assert (again["status"], again["stdout"]) == ("completed", b"set up\n")


def test_fifteen_tasks_at_once_all_get_theirs(own_project, database_flags, tmp_path):
    project = own_project("--workers=2", *database_flags)
    repo, met = isolate(project), tmp_path / "met"
    met.mkdir()
    meet = f"touch {met}/{{task_id}}; until [ $(ls {met} | wc -l) = 15 ]; do sleep 0.2; done"
    project.workflow({"id": "s", "command": f"echo {{task_id}} > a; {meet}"})

    done = [project.wait(task) for task in [project.create() for _ in range(15)]]

    for each in done:
        assert repo.git("show", f"{each['task']['branch']}:a") == each["task"]["id"]
    assert len({each["runs"][0]["worker"] for each in done}) == 2
    assert os.listdir(project.install.data.path / "worktrees") == [".gitignore"]


def test_max_concurrent_tasks_still_limits_them(project):
    isolate(project, max_concurrent_tasks=1)
    _, path = start(project, f"test {{goal}} = quick || {{ touch began; {until('go')}; }}")

    second = project.create(goal="quick")

    assert "max_concurrent_tasks" in project.info(second)["task"]["waiting_for"]
    (path / "go").touch()
    assert project.wait(second)["status"] == "completed"


@pytest.mark.parametrize("victim", ["scheduler", "local-1"])
def test_a_kill_during_the_checkout_the_setup_or_the_commit_loses_nothing(
    own_project, victim, tmp_path
):
    project = own_project()

    def gate(name):
        return f"touch {tmp_path}/at-{name}; {until(tmp_path / name)}"

    repo = isolate(project, {"b": "b\n"}, setup=f"touch ready; {gate('setup')}")
    repo.write({".git/info/attributes": "a filter=in\nnew filter=out"})
    repo.git("config", "filter.in.smudge", f"{gate('checkout')}; cat")
    repo.git("config", "filter.out.clean", f"{gate('commit')}; cat")
    project.workflow({"id": "s", "command": "echo once >> new"})
    task = project.create()

    for name in ("checkout", "setup", "commit"):
        wait_for((tmp_path / f"at-{name}").exists)
        project.install.kill(victim)
        (tmp_path / name).touch()

    done = project.wait(task)
    branch = done["task"]["branch"]
    assert (done["status"], repo.git("show", f"{branch}:new")) == ("completed", "once")
    assert repo.git("diff", "--name-only", "main", branch) == "new"
    assert repo.git("worktree", "list").count("\n") == 0


def test_a_worktree_that_has_to_stay_gets_attention(project):
    isolate(project)
    done = project.run("git worktree lock .")
    assert (done["status"], project.next_item()["kind"]) == ("completed", "worktree_kept")


def test_setup_has_the_user_s_index_and_when_confined_no_credential(install, tmp_path):
    require_bubblewrap()
    (install.home / ".npmrc").write_text("registry=https://own.test\n//own.test/:_authToken=t0k\n")
    install.env["PIP_INDEX_URL"] = "https://me:p4ss@own.test/simple"
    project = Project(install.start(), "default", tmp_path / "work")
    isolate(
        project, setup='(echo $PIP_INDEX_URL; cat "${NPM_CONFIG_USERCONFIG:-$HOME/.npmrc}") >got'
    )
    project.apply(resource("ExecutionProfile", "p", mode="sandbox"))
    first = project.run({"id": "s", "command": "tr -d = < got", "execution_profile": "p"})

    task = project.call(ContinueTask(task=first["task"]["id"], feedback="More"))["task_id"]

    assert b"p4ss" in first["stdout"] and b"t0k" in first["stdout"]
    assert project.wait(task)["stdout"].split() == [
        b"https://own.test/simple",
        b"registryhttps://own.test",
    ]
