import asyncio

from orchestrator_scheduler.tasks.log_files import LogFiles


def test_a_task_that_is_deleted_during_a_backup_keeps_its_files_until_the_end(tmp_path):
    files = LogFiles(tmp_path)
    (tmp_path / "task").mkdir()
    files.path("task", "run", "stdout").touch()

    async def back_up():
        async with files.kept():
            files.remove("task")
            return files.names("task")

    assert asyncio.run(back_up()) == ["run.stdout"]
    assert not (tmp_path / "task").exists()
