"""Budgets on a real daemon."""

from sqlalchemy import create_engine

from support.agents import work
from support.install import resource, wait_for


def budgeted(project, *steps, name="default", **budget):
    safety = {"budget": budget} if budget else {}
    project.apply(resource("Workflow", name, steps=steps or [work()], safety=safety))


def set_daily(project, **budget):
    return project.apply(resource("RuntimePolicy", "default", daily_budget=budget))


def bill(of):
    return of["cost_usd"], of["input_tokens"], of["output_tokens"]


def alarms(project, **filters):
    return [(each["kind"], each["task_id"]) for each in project.attention(**filters)]


def reaches(project, task, status):
    return wait_for(lambda: (found := project.info(task))["task"]["status"] == status and found)


def caps(agent):
    given = (dict(zip(each["args"], each["args"][1:], strict=False)) for each in agent.runs)
    return [float(each["--max-budget-usd"]) for each in given]


def execute(install, statement):
    """On the scheduler's SQLite file."""
    engine = create_engine(f"sqlite:///{next(install.data.path.rglob('scheduler*.db'))}")
    with engine.begin() as connection:
        result = connection.execute(statement)
        rows = result.all() if result.returns_rows else None
    engine.dispose()
    return rows
