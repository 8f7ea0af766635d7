"""Workflows that use a random handful of the engine's features."""

from support.simulation import agent, approval, model_agent, step

PICK = {"strategy": "max", "metric_key": "size", "top_k": 2}
WITH_TOOLS = {
    "command": None,
    "driver": {"provider": "claude", "options": {"allowedTools": ["mcp__orch"]}},
}
ACTIONS = (
    {"type": "spawn_tasks", "from_var": "v"},
    {"type": "spawn_task", "goal": "more"},
    {"type": "generate_items", "from_var": "v"},
    {"type": "scan_tickets"},
    {"type": "create_ticket"},
)


def random_workflow(rng):
    """The steps, and the other arguments of a Simulation."""
    ids = (f"s{number}" for number in range(1000))
    steps = [_step(rng, ids) for _ in range(rng.randint(1, 5))]
    if rng.random() < 0.3:
        _add_graph(rng, ids, steps)
    for chance, extra in (
        (0.15, step("pick", builtin="item_select", item_select_config=PICK)),
        (0.15, step("guard", is_guard=True)),
        (0.1, step("loop_guard")),
        (0.1, step("setup", builtin="init_once")),
    ):
        if rng.random() < chance:
            steps.append(extra)
    kind = WITH_TOOLS if len(steps) % 2 else {}
    options = {
        "paths": list("abcde")[: rng.randint(1, 5)],
        "max_parallel": 3,
        "stagger_delay_ms": rng.choice([0, 0, 100]),
        "slots": rng.randint(1, 4),
        "agents": [
            agent(capabilities=("work", "qa", "fix", "retest", "test"), max_concurrent=2, **kind)
        ],
        "loop": rng.choice(
            [{}, {}, *({"mode": m, "max_cycles": 4} for m in ("fixed", "infinite"))]
        ),
        "item_isolation": {"strategy": rng.choice(["none"] * 4 + ["git_worktree"])},
        "safety": _safety(rng, steps),
    }
    if rng.random() < 0.2:
        options["dynamic_steps"] = [{"id": "extra", "step_type": "work", "trigger": "cycle < 3"}]
    if rng.random() < 0.25:
        options["workspace"] = {"isolation": "git_worktree", "setup": rng.choice([None, "make"])}
        if steps[0].get("command"):
            steps[0]["command"] = "push {task_branch}"
    if rng.random() < 0.2:
        options["sandboxes"] = {"caged": {"fs_mode": "workspace_readonly"}}
        rng.choice(steps)["execution_profile"] = "caged"
    if rng.random() < 0.25:
        options["safety"]["budget"] = {"max_cost_usd": 1, "max_tokens": rng.choice([None, 300])}
        capabilities = options["agents"][0].agent.capabilities
        options["agents"] = [model_agent(capabilities=capabilities, max_concurrent=2)]
    if options["agents"][0].agent.driver.is_model and rng.random() < 0.5:
        options["agents"] = [_rival(rng, options["agents"][0], name) for name in ("one", "two")]
    return steps, options


def _rival(rng, like, name):
    spec = like.agent.stored() | {"max_concurrent": 1}
    return agent(name, **spec | {"command": None, "on_usage_limit": rng.choice(["wait", "switch"])})


def _step(rng, ids, depth=0):
    fields = {
        "scope": rng.choice(["task", "item", "item"]),
        "type": rng.choice(["work"] * 5 + ["qa", "fix", "retest", "test"]),
        "command": rng.choice(["true", "true", None]),
        "max_parallel": rng.choice([None, None, 1, 2]),
        "repeatable": rng.random() < 0.9,
        "retry": {"max_attempts": 2} if rng.random() < 0.15 else None,
        "then": [rng.choice(ACTIONS)] if rng.random() < 0.15 else [],
        "behavior": {"captures": [{"var": "v", "source": "stdout"}]},
    }
    if not fields["command"] and rng.random() < 0.3:
        fields["behavior"]["driverRequirements"] = {"sessionResume": True}
    if rng.random() < 0.1:
        kept = {name: fields[name] for name in ("scope", "repeatable")}
        return approval(next(ids), timeout_secs=rng.choice([None, 60]), **kept)
    if depth < 2 and rng.random() < 0.15:
        fields |= {"type": "work", "chain_steps": [_step(rng, ids, depth + 1) for _ in range(2)]}
    on_failure = rng.choice([None, None, None, "continue", "early_return:unresolved"])
    when = rng.choice([None, None, None, "qa_file_path != 'b'", "active_ticket_count < 1"])
    return step(next(ids), on_failure, when, safe=rng.random() < 0.7, **fields)


def _add_graph(rng, ids, steps):
    earlier = []
    for _ in range(rng.randint(2, 4)):
        needed = rng.sample(earlier, rng.randint(0, len(earlier)))
        steps.append(_step(rng, ids) | {"scope": "task", "depends_on": needed})
        earlier.append(steps[-1]["id"])


def _safety(rng, steps):
    safety = {"spawn_cooldown_seconds": rng.choice([0, 2]), "max_spawned_tasks": 4}
    if rng.random() < 0.2:
        safety |= {"checkpoint_strategy": "git_tag", "auto_rollback": True}
        safety["max_consecutive_failures"] = 2
    if rng.random() < 0.25:
        safety["invariants"] = [
            {
                "id": "safe",
                "command": "check",
                "protected_files": ["*"],
                "checkpoint_filter": {"steps": [rng.choice(steps)["id"]]},
                "check_at": rng.sample(["before_cycle", "before_complete"], rng.randint(0, 1)),
                "on_violation": rng.choice(["abort", "warn", "rollback", "rollback"]),
            }
        ]
    return safety
