"""`item_select`: keeping the best items, and eliminating the rest."""

import json
import math
from hashlib import blake2b

from orchestrator_bus.operations.workspaces import FastForward
from orchestrator_core.manifests.actions import ItemSelect
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import items, outcomes, step_events, traffic
from orchestrator_scheduler.engine.effects import PutEntry, Turn
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Item, Job, Lane, Task, Value
from orchestrator_scheduler.engine.worktrees import STRATEGY

_MOST_LISTED = 1000  # In an event, which has to fit in a page.


def begin(turn: Turn, lane: Lane, step: Step) -> None:
    """Nothing is eliminated until the winner's work is in the workspace and the result stored."""
    task, config = turn.task, step.item_select_config
    assert config
    step_events.started(turn, lane, step)
    scores = _scores(task, config)
    if not scores:
        lack = "no item is free of failures and has a score that qualifies"
        _fail(turn, lane, f"[item_select_failed] {lack}")
        return
    ranked = _rank(task, config, scores)
    keep = config.top_k or (len(ranked) if config.strategy == "threshold" else 1)
    jobs = [Job("apply_winner")] if ranked[0].worktree else []
    jobs += [Job("store_result")] if config.store_result else []
    selected = {"selected": [item.order_no for item in ranked[:keep]]}
    lane.done(*jobs, Job("select", step.id, selected, failures=lane.job.failures))


def apply_winner(turn: Turn, lane: Lane) -> None:
    worktree = _selected(turn.task, lane)[0].worktree
    assert worktree
    task = turn.task
    turn.ask(
        lane, FastForward(work_dir=task.work_dir, git_dir=task.git_dir, branch=worktree.branch)
    )


def note_applied(turn: Turn, lane: Lane, answer: Answer) -> None:
    winner = _selected(turn.task, lane)[0]
    assert winner.worktree
    if answer.error:
        _fail(turn, lane, f"the workspace could not take the winner's work: {answer.error}")
        return
    about = {"branch": winner.worktree.branch, "worktree_path": winner.worktree.path}
    turn.emit("item_isolation_winner_applied", winner, strategy=STRATEGY, **about)
    lane.done()


def store_result(turn: Turn, lane: Lane) -> None:
    task, config = turn.task, _config(turn.task, lane)
    assert config.store_result
    winner = _selected(task, lane)[0]
    own = {name: v.text for name, v in winner.values.items() if v.kind in ("capture", "word")}
    result = {
        "winner_id": winner.id,
        "eliminated_ids": [item.id for item in _losers(task, lane)],
        "winner_vars": own,
    }
    place = config.store_result
    turn.ask(lane, PutEntry(place.namespace, place.key, json.dumps(result, ensure_ascii=False)))


def note_stored(turn: Turn, lane: Lane, answer: Answer) -> None:
    if answer.error:
        _fail(turn, lane, f"the result could not be stored: {answer.error}")
    else:
        lane.done()


def end(turn: Turn, lane: Lane) -> None:
    task = turn.task
    selected, losers = _selected(task, lane), _losers(task, lane)
    scores = _scores(task, _config(task, lane))
    for item in losers:
        items.set_status(turn, item, "eliminated")
    winner = selected[0]
    for name, value in winner.values.items():
        if value.kind != "note":
            turn.set_value(None, name, value)
    turn.set_value(None, "item_select_winner", Value(winner.id, task.tick(), "word"))
    traffic.find_first_live(task)
    turn.emit(
        "item_selected",
        winner=winner.id,
        winner_label=winner.label or winner.path,
        selected=[item.id for item in selected[:_MOST_LISTED]],
        eliminated=[item.id for item in losers[:_MOST_LISTED]],
        scores={item.id: scores[item] for item in [*scores][:_MOST_LISTED]},
    )
    outcomes.record_builtin(turn, lane)


def _scores(task: Task, config: ItemSelect) -> dict[Item, float]:
    """The eligible items, in order."""
    scores = {}
    # The mark of an earlier selection that failed is on every item, and says nothing of one.
    own_order = {at for at, step in enumerate(task.plan.steps) if step.mode == "item_select"}
    for item in task.live_items():
        if any(mark.order not in own_order for mark in Standing(task, item).marks):
            continue
        if config.strategy == "weighted":
            weighted = (w * (_metric(item, name) or 0) for name, w in config.weights.items())
            score: float | None = sum(weighted)
        else:
            score = _metric(item, config.metrics[0])
        if score is not None and math.isfinite(score) and _qualifies(config, score):
            scores[item] = score
    return scores


def _metric(item: Item, name: str) -> float | None:
    if name not in item.values:
        return item.sheet.metrics.get(name)
    try:
        number = float(item.values[name].text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _qualifies(config: ItemSelect, score: float) -> bool:
    if config.strategy != "threshold" or config.threshold is None:
        return True
    return score >= config.threshold if config.direction == "above" else score <= config.threshold


def _rank(task: Task, config: ItemSelect, scores: dict[Item, float]) -> list[Item]:
    lowest_wins = config.strategy == "min" or (
        config.strategy == "threshold" and config.direction == "below"
    )
    entrants = list(scores)
    if config.tie_break == "last":
        entrants.reverse()
    elif config.tie_break == "random":
        entrants.sort(
            key=lambda item: blake2b(f"{item.id}/{task.position.cycle}".encode()).digest()
        )
    return sorted(entrants, key=scores.__getitem__, reverse=not lowest_wins)


def _fail(turn: Turn, lane: Lane, error: str) -> None:
    task = turn.task
    while lane.job.kind in ("apply_winner", "store_result"):
        lane.done()
    config = task.step_of(lane.job).item_select_config
    assert config
    about = {"metric_var": config.metric_key, "item_count": len(task.live_items())}
    turn.emit("item_select_failed", error=error, **about)
    outcomes.record_builtin(turn, lane, 1, error)


def _config(task: Task, lane: Lane) -> ItemSelect:
    config = task.step_of(lane.upcoming("select")).item_select_config
    assert config
    return config


def _selected(task: Task, lane: Lane) -> list[Item]:
    return [task.items[order_no - 1] for order_no in lane.upcoming("select").data["selected"]]


def _losers(task: Task, lane: Lane) -> list[Item]:
    selected = set(_selected(task, lane))
    return [item for item in task.live_items() if item not in selected]
