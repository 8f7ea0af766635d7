import pytest
from sqlalchemy import Double, Integer, LargeBinary

from orchestrator_bus.operations.metrics import GetProcessMetrics
from support.history import History


class Measured(History):
    def insert(self, table, *rows):
        """The required columns that a test does not care about are filled in."""

        def blank(kind):
            is_number = isinstance(kind, Integer | Double)
            return 0 if is_number else b"\x80" if isinstance(kind, LargeBinary) else "default"

        blanks = {c.name: blank(c.type) for c in table.c if not c.nullable and not c.primary_key}
        with self.engine.begin() as connection:
            for row in rows:
                connection.execute(table.insert(), blanks | row)

    def snapshot(self, **fields):
        return self.project.call(GetProcessMetrics(**{"project": "default", **fields}))

    def metrics(self, **fields):
        """By name, with the values of any labels after it."""
        found = self.snapshot(**fields)["metrics"]
        return {" ".join([each["name"], *each["labels"].values()]): each for each in found}

    def ratio(self, name, **fields):
        found = self.metrics(**fields)[f"process_{name}"]
        return found["numerator"], found["denominator"]


@pytest.fixture
def history(install, database_url):
    history = Measured(install, database_url).start("--uds-max-role=admin")
    yield history
    history.engine.dispose()
    assert "Traceback" not in install.log and "projector_failed" not in install.log
