from support.install import frozen, statuses, until, wait_for


def test_retry_says_what_it_would_do_and_then_runs_one_item_again(project):
    project.items(3)
    command = "echo {rel_path} >>ran; [ {rel_path} = items/0000.md -o -e mended ]"
    details = project.run({"id": "x", "scope": "item", "command": command})
    task, (good, bad, _) = details["task"]["id"], (item["id"] for item in details["items"])
    daemon = project.install
    (project.path / "mended").touch()

    assert "would reset item" in daemon.fails("task", "retry", bad)
    assert "only a failing item" in daemon.fails("task", "retry", good, "--force")
    assert "not of a task" in daemon.fails("task", "retry", task, "--force")
    assert daemon.ok("task", "retry", bad[:13], "--force") == f"Task enqueued: {task}\n"
    assert statuses(project.wait(task)) == ("failed", ["qa_passed", "qa_passed", "unresolved"])
    assert project.lines("ran")[3:] == ["items/0001.md"]
    [record] = daemon.json(
        "audit", "list", "-p", project.name, "--action", "task.retry", "--status", "succeeded"
    )
    assert record["target_id"] == task


def test_recover_leaves_a_live_worker_s_steps_alone_and_runs_a_silent_one_s_again(own_project):
    project = own_project("--lease-secs=1")
    daemon = project.install
    project.workflow({"id": "x", "command": f"echo began >>log; {until('go')}"})
    task = project.create()
    wait_for(lambda: project.lines("log"))
    assert daemon.json("task", "recover", task)["recovered_items"] == 0

    with frozen(daemon.pid(wait_for(lambda: project.info(task)["runs"])[0]["worker"])):
        assert project.wait(task)["status"] == "paused"
        said = daemon.ok("task", "recover", task)

    assert said == f"Recovered 1 orphaned running item(s) for task {task}\n"
    wait_for(lambda: len(project.lines("log")) == 2)
    (project.path / "go").touch()
    assert [run["exit_code"] for run in project.wait(task)["runs"]] == [-5, 0]
