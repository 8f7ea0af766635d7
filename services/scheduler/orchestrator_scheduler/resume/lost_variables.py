"""Whether the steps from a boundary on can still read what the steps before it left."""

from collections.abc import Iterator

from orchestrator_bus.operations.workers import Exit
from orchestrator_core.expressions import compile_expression
from orchestrator_core.manifests.step import Step
from orchestrator_core.templates import PREVIOUS_OUTPUT, SET_BY_BUILTINS, names_in
from orchestrator_scheduler.engine import rewinding
from orchestrator_scheduler.engine.cuts import Cut, is_of_items
from orchestrator_scheduler.engine.plan import needs_agent
from orchestrator_scheduler.engine.state import Item
from orchestrator_scheduler.engine.variables import WITHOUT_OUTPUT
from orchestrator_scheduler.resume.situation import Situation


def lost_variable(situation: Situation, cut: Cut, item: Item) -> tuple[str, Step] | None:
    """A variable that is needed and is gone or written over, and the step that had set it."""
    task = situation.task
    spent = {*rewinding.spent_at(task, None, cut), *rewinding.spent_at(task, item, cut)}
    left_out = [
        step
        for step in task.plan.steps
        if step.id in cut.before or any(each.id in spent for each in task.plan.lineage(step))
    ]
    sources: dict[str, list[Step]] = {}
    for step in left_out:
        for name in set_by(step) | _gives_items(step):
            sources.setdefault(name, []).append(step)
    rerun = cut.onward.keys() - {step.id for step in left_out}
    onward = [step for step in cut.onward.values() if step.id in rerun]
    for name, sees_item in _needs(situation, onward) if sources else ():
        if name not in sources:
            continue
        if task.status == "completed":  # It has let go of every variable.
            return name, sources[name][-1]
        seen = (e for e in sources[name] if sees_item or not is_of_items(task.plan, e))
        ran = {
            r.number: e for e in seen if name in set_by(e) and (r := situation.last_run(e, item))
        }
        if ran and not _is_kept(situation, cut, item, name, ran[max(ran)], max(ran)):
            return name, ran[max(ran)]
    return None


def _is_kept(
    situation: Situation, cut: Cut, item: Item, name: str, source: Step, since: int
) -> bool:
    owner = situation.owner(source, item)
    values = rewinding.values_at(cut, (item if owner else situation.task).values)
    if name in PREVIOUS_OUTPUT:
        return f"prev_{PREVIOUS_OUTPUT[name]}" in values
    for step in cut.onward.values():
        if name in set_by(step) and situation.owner(step, item) == owner:
            ran = situation.last_run(step, item)
            if ran and ran.number > since and ran.exit_code != Exit.INTERRUPTED:
                return False
    return name in values


def _needs(situation: Situation, steps: list[Step]) -> Iterator[tuple[str, bool]]:
    """What is read before any of `steps` has set it, and whether by a step of an item."""
    plan = situation.task.plan
    fresh: dict[bool, set[str]] = {False: set(), True: set()}
    for step in (*steps, *plan.dynamic_steps):
        of_item = step.id not in plan.order or is_of_items(plan, step)
        yield from ((name, of_item) for name in sorted(_reads(situation, step) - fresh[of_item]))
        for scope in {of_item, True} if not step.chain_steps else ():
            fresh[scope] |= set_by(step)
        for action in step.behavior.post_actions:
            names = _with_files(names_in(action.goal or "")) | {action.from_var or ""}
            yield from ((name, of_item) for name in sorted(names - fresh[of_item] - set_by(step)))
    workflow = plan.workflow
    conditions = [rule.when for rule in workflow.finalize.rules]
    for when in conditions + [each.when for each in workflow.loop.convergence_expr]:
        yield from ((name, True) for name in sorted(_names_of(when) - fresh[True]))


def _reads(situation: Situation, step: Step) -> set[str]:
    texts, names = [step.command or ""], _names_of(step.prehook.when) if step.prehook else set()
    if step.mode == "approval":
        texts.append(step.approval.question)
    if needs_agent(step):
        texts.append(situation.task.plan.prompt_of(step))
        for agent in situation.agents.values():
            if agent.enabled and step.capability in agent.capabilities:
                texts += [agent.command or "", *(rule.command for rule in agent.command_rules)]
                names.update(*(_names_of(rule.when) for rule in agent.command_rules))
    return names.union(*(_with_files(names_in(text)) for text in texts))


def set_by(step: Step) -> set[str]:
    names = {f"{step.id}_output", *(capture.var for capture in step.behavior.captures)}
    names |= {name for name in SET_BY_BUILTINS if name.startswith(f"{step.mode}_")}
    return names if step.mode in (*WITHOUT_OUTPUT, "chain") else names | PREVIOUS_OUTPUT.keys()


def _gives_items(step: Step) -> set[str]:
    return {
        name for each in step.behavior.post_actions if each.mapping for name in each.mapping.vars
    }


def _names_of(condition: str) -> set[str]:
    return set(compile_expression(condition).names)


def _with_files(names: frozenset[str]) -> set[str]:
    return {*names, *(name.removesuffix("_path") for name in names)}
