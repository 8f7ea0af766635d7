"""Giving tasks a past, by writing to the scheduler's database behind its back."""

from sqlalchemy import create_engine, text

from support.install import Project

LONG_OUTPUT = "seq 5000"  # Too much to be kept in the database.


class History:
    def __init__(self, install, database_url):
        self.install = install
        self.flags = [f"--database-url={database_url}"] if database_url else []
        url = database_url or f"sqlite:///{install.data.databases}/scheduler.db"
        self.engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))

    def start(self, *flags):
        self.install.start(*self.flags, *flags)
        self.project = Project(self.install, "default", self.install.home / "work")
        return self

    def restart(self, *flags):
        self.install.ok("daemon", "stop")
        return self.start(*flags)

    def task(self, *steps, days_ago=0):
        """Run a task to its end."""
        task = self.project.run(*steps or ["echo short"])["task"]["id"]
        self.age(task, days_ago)
        return task

    def age(self, task, days):
        self.sql("UPDATE tasks SET ended_at = ended_at - :n WHERE id = :t", task, days * 86_400)

    def pad(self, task, count):
        """Add events before its own. Restart afterwards, so that new ids follow theirs."""
        self.sql("UPDATE events SET id = id + :n WHERE task_id = :t", task, 10**7)
        self.sql(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :n)"
            " INSERT INTO events SELECT task_id, i, item_id, type, routine, created_at, payload"
            " FROM n, events WHERE task_id = :t AND type = 'task_created'",
            task,
            count,
        )
        self.sql("UPDATE counters SET value = value + :n WHERE name = 'reserved_ids'", task, 10**7)

    def count(self, table, task):
        column = "id" if table == "tasks" else "task_id"
        return self.sql(f"SELECT count(*) FROM {table} WHERE {column} = :t", task)

    def sql(self, statement, task=None, number=None):
        with self.engine.begin() as connection:
            result = connection.execute(text(statement), {"t": task, "n": number})
            return result.scalar() if result.returns_rows else None

    def swept(self):
        return self.install.json("debug")["upkeep"]["last_sweep"]
