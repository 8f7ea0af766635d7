import yaml

from support.install import until, wait_for


def test_state_shows_who_runs_what(project):
    project.workflow({"id": "slow", "command": f"touch began; {until('go')}"})
    task = project.create()
    wait_for((project.path / "began").exists)

    state = yaml.safe_load(project.cli("dbg").stdout)

    (project.path / "go").touch()
    [active] = state["active_tasks"]
    assert (active["id"], state["tasks_by_status"]) == (task, {"running": 1})
    assert [(run["step"], run["worker"]) for run in active["runs"]] == [("slow", "local-1")]
    assert state["workers"][0]["slots"] == 32
    assert state["scheduler"]["pid"] == project.install.pid("scheduler")
    project.wait(task)


def test_config_shows_the_resources_as_export_does(project, daemon):
    project.agent("true")

    config = daemon.json("debug", "--component", "config", "-p", project.name)

    assert config["resources"] == daemon.json("manifest", "export", "-p", project.name)[1:]
    assert (config["settings"]["slots"], config["settings"]["log_retention_days"]) == (32, 30)
    assert config["resources"][0] in daemon.json("debug", "--component", "config")["resources"]


def test_the_databases_password_is_masked_everywhere(install, postgres):
    url = postgres.new_database().replace("test@", "test:hunter2@")
    install.start(f"--database-url={url}?password=hunter3&sslpassword=hunter4")

    for line in ("debug", "debug --component config", "db status", "db migrations list -o json"):
        shown = install.ok(*line.split())
        assert "test:***@" in shown and "hunter" not in shown
    install.ok("db", "backup", "copy")
