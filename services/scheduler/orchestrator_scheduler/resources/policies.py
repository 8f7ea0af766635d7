"""What applying a RuntimePolicy does beside the other policies."""

from orchestrator_core.manifests.documents import Document
from orchestrator_core.manifests.policy import RuntimePolicy, combine, contradicts, ignored_fields
from orchestrator_core.projects import SYSTEM_PROJECT
from orchestrator_scheduler.resources.catalog import Catalog, Resource
from orchestrator_scheduler.resources.view import ProjectView


def check_policies(view: ProjectView, system: ProjectView) -> None:
    new = [(each, each.spec) for each in view.documents if isinstance(each.spec, RuntimePolicy)]
    if not new:
        return
    inherited, own = in_order(system), [] if view.project == SYSTEM_PROJECT else in_order(view)
    for document, policy in new if own else ():
        for path, why in ignored_fields(inherited, policy):
            remedy = f"Remove it here, or change it with --project {SYSTEM_PROJECT} as admin."
            document.report.warning("no_effect", ("spec", *path), f"is ignored: {why}", remedy)
    runner = combine(inherited, own).runner
    if violation := runner.violation():
        field, allowed = violation
        new[-1][0].report.error(
            "runner_policy_violation",
            ("spec", "runner", field),
            f"{getattr(runner, field)!r} is not allowed",
            f"Add it to `runner.{allowed}`.",
        )


def overruled(catalog: Catalog, documents: list[Document], pruned: list[Resource]) -> set[str]:
    """The projects whose policies in this manifest have to be stored even if they are unchanged.

    The latest policy wins, so one that another has contradicted since would not govern otherwise.
    """
    given = {(e.project, e.name) for e in documents if isinstance(e.spec, RuntimePolicy)}
    leaving = {(e.project, e.name) for e in pruned if isinstance(e.spec, RuntimePolicy)}
    found = set()
    for project in {project for project, _ in given}:
        earlier: list[RuntimePolicy] = []
        for name, policy in catalog.named_policies(project).items():
            if (project, name) in given:
                earlier.append(policy)
            elif (project, name) not in leaving and contradicts(policy, earlier):
                found.add(project)
    return found


def in_order(view: ProjectView) -> list[RuntimePolicy]:
    specs = view.specs(RuntimePolicy)
    new = [each.name for each in view.documents if isinstance(each.spec, RuntimePolicy)]
    kept = [name for name in view.catalog.named_policies(view.project) if name not in new]
    return [specs[name] for name in kept + new if name in specs]
