import pytest

from orchestrator_bus import OrchestratorError
from orchestrator_bus.operations.drivers import DriverEnd
from orchestrator_bus.operations.workers import Result
from orchestrator_core.manifests.budget import Budget
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.accounts import Account, counted
from support.simulation import Simulation, agent, approval, model_agent, step


def work(id="work", **fields):
    return step(id, command=None, required_capability="work", **fields)


def budgeted(*steps, usd=10, tokens=None, agents=None, **options):
    safety = {"budget": {"max_cost_usd": usd, "max_tokens": tokens}}
    return Simulation(*steps, safety=safety, agents=agents or [model_agent()], **options)


def wide(usd, **options):
    return budgeted(work(scope="item"), usd=usd, paths="abcd", max_parallel=4, **options)


def under(account, *steps):
    return Simulation(*steps, agents=[model_agent()], accounts=[account])


def refusal(simulation, **fields):
    before = simulation.task.status, [each.limit for each in simulation.task.accounts]
    with pytest.raises(OrchestratorError) as raised:
        simulation.feed(inputs.Start(**fields))
    assert (simulation.task.status, [each.limit for each in simulation.task.accounts]) == before
    return f"{raised.value.message}. {raised.value.remedy}"


def test_a_run_alone_is_given_the_remainder_or_its_agent_s_cap_if_that_is_less():
    run = budgeted(work("a"), work("b"), agents=[model_agent(options={"budgetCapUsd": 8})])
    assert run.caps == {"a": 8}
    assert run.finish("a", cost=3.5).caps == {"b": 6.5}


def test_runs_side_by_side_share_the_remainder():
    run = wide(10)
    assert run.caps == {f"work {path}": 2.5 for path in "abcd"}
    run.finish("work a", cost=0.5).finish("work b", cost=2.75)
    assert run.caps == {"work b": 1.75, "work c": 2.5, "work d": 2.5}  # What a left goes to b.
    assert run.play().outcome[0] == "completed" and not run.raised


def test_a_run_waits_while_the_rest_is_promised_and_goes_on_with_what_others_leave():
    run = wide(4).finish("work a", cost=1.2)
    assert (run.task.status, run.running) == ("running", ["work b", "work c", "work d"])
    assert "budget" in run.task.waiting_for
    assert run.finish("work b", cost=0.3).caps["work a"] == 0.5


def test_running_steps_finish_before_the_task_pauses():
    run = wide(4).finish("work a", cost=4)
    assert (run.task.status, run.killed) == ("running", [])
    run.play()
    assert run.outcome == ("paused", ["pending", *["qa_passed"] * 3])
    assert run.concerns == [("budget_exhausted", None)]
    run.feed(inputs.Start(budget_usd=6))
    assert (run.caps, run.concerns) == ({"work a": 2}, [])
    assert run.play().task.status == "completed"


def test_our_stop_spends_no_retry_and_the_agent_s_own_fails_the_step():
    run = budgeted(work(retry={"max_attempts": 1}), usd=1).finish("work", cost=1.1)
    assert run.each("step_finished", "interrupted") == [True]
    run.feed(inputs.Start(budget_usd=2))
    assert run.play().task.status == "completed"
    own = budgeted(work(), agents=[model_agent(options={"budgetCapUsd": 2})])
    assert own.finish("work", cost=2.1).task.status == "failed"


def test_the_agent_s_own_cap_holds_for_an_attempt_however_often_we_stop_it():
    twice = work(retry={"max_attempts": 2})
    run = budgeted(twice, usd=2, agents=[model_agent(options={"budgetCapUsd": 3})])
    run.finish("work", cost=2.25).feed(inputs.Start(budget_usd=50))
    assert run.caps == {"work": 0.75}
    assert run.finish("work", cost=0.8).wait().caps == {"work": 3}


@pytest.mark.parametrize("reason", [None, "rate_limited", "auth"])
def test_the_agent_s_own_cap_holds_however_else_its_run_is_cut_short(reason):
    run = Simulation(work(), agents=[model_agent(options={"budgetCapUsd": 3})])
    run.cut_short("work", reason, cost=2.25).feed(inputs.LoggedIn())
    assert (run if run.running else run.wait()).caps == {"work": 0.75}


def test_a_stop_with_no_figures_counts_as_its_cap():
    run, end = budgeted(work(), usd=2), DriverEnd("budget")
    run.task.accounts[0].add(*counted(end, run.caps["work"]))
    run.feed(inputs.RunEnded(Result(run.run_id("work"), "exited", 1, driver=end)))
    assert run.task.status == "paused"


def test_shell_steps_go_on_past_the_budget_up_to_the_next_agent_step():
    steps, codex = (work("a"), step("test")), [model_agent("codex")]
    last = budgeted(*steps, tokens=100, agents=codex).finish("a", tokens=500)
    last.feed(inputs.Pause())
    last.finish("test", -5).feed(inputs.Start())
    assert (last.play().task.status, last.raised) == ("completed", [])
    more = budgeted(*steps, work("b"), tokens=100, agents=codex).finish("a", tokens=100).play()
    assert (more.task.status, more.started) == ("paused", ["a", "test"])


def test_a_shell_agent_is_not_counted_but_is_held_back():
    agents = [model_agent(), agent("script", capabilities=["qa"])]
    check = step("check", command=None, required_capability="qa")
    run = budgeted(work(), check, tokens=10, agents=agents).finish("work", tokens=10)
    assert (run.task.status, run.started) == ("paused", ["work"])


def test_a_dollar_budget_refuses_an_agent_that_it_cannot_count():
    run = budgeted(work(), agents=[model_agent("gemini")])
    assert (run.started, run.task.status) == ([], "failed")
    assert "[budget_unenforceable]" in run.task.reason


def test_a_waiting_approval_outlasts_the_pause():
    steps = work("a"), approval(depends_on=[])
    run = budgeted(*steps, usd=1, max_parallel=2).finish("a", cost=1)
    assert run.task.status == "paused"
    run.decide().feed(inputs.Start(budget_usd=2))
    assert run.play().task.status == "completed"


def test_a_resume_without_room_is_refused_and_changes_nothing():
    run = budgeted(work(), usd=1, tokens=100).finish("work", cost=1.5, tokens=150)
    assert "($1.50 of $1.00 and 150 of 100 tokens)" in refusal(run)
    assert refusal(run, budget_usd=1.5).endswith("--budget-usd N --budget-tokens N")
    assert refusal(run, budget_usd=5).endswith(f"{run.task.id} --budget-tokens N")
    assert "the new total" in refusal(run, budget_usd=0.5, budget_tokens=500)
    run.feed(inputs.Pause())
    assert "used up" in refusal(run)
    run.feed(inputs.Start(budget_usd=5, budget_tokens=500))
    assert run.caps == {"work": 3.5}


def test_only_a_budget_that_is_there_can_be_raised():
    assert "no safety.budget with a max_tokens" in refusal(budgeted(work()), budget_tokens=5)
    done = budgeted(work()).play()
    assert "completed" in refusal(done, budget_usd=50)


def test_a_running_task_can_be_given_more():
    run = budgeted(work(), usd=1)
    run.feed(inputs.Start(budget_usd=3))
    assert run.finish("work", cost=1).caps == {"work": 2}


def test_a_raise_goes_to_the_budget_that_is_used_up():
    parent = Account("parent", Budget(max_cost_usd=5), cost_usd=5)
    run = budgeted(work(), usd=1, accounts=[parent])
    run.feed(inputs.Start(budget_usd=20))
    assert [each.limit.max_cost_usd for each in run.task.accounts] == [1, 20]


def test_a_run_leaves_some_to_relatives_only_while_they_are_at_work():
    family = Account("parent", Budget(max_cost_usd=50))
    parent = under(family, step("wait"))
    family.tasks.add(parent.task)
    child = under(family, work("a"), work("b"))
    assert child.caps == {"a": 10}
    parent.play()
    assert child.finish("a", cost=5).caps == {"b": 45}


def test_tasks_that_come_one_by_one_all_get_a_share_of_a_daily_budget():
    daily = Account(None, Budget(max_cost_usd=100))
    caps = [under(daily, work()).caps["work"] for _ in range(15)]
    assert min(caps) >= 1 and sum(caps) <= 100


def test_a_daily_pause_raises_no_concern_and_ends_by_itself_unless_a_person_paused_too():
    daily = Account(None, Budget(max_cost_usd=1), cost_usd=1)
    free, held = under(daily, work()), under(daily, work())
    assert (free.task.status, free.raised) == ("paused", [])
    assert "goes on by itself" in refusal(free)
    held.feed(inputs.Pause())
    daily.add(-0.5, 0)
    for each in free, held:
        each.feed(inputs.Tick())
    assert (free.caps, held.task.status) == ({"work": 0.5}, "paused")


def test_sums_of_dimes_are_exact():
    account = Account("task", Budget(max_cost_usd=1))
    marks = []
    for _ in range(10):
        account.add(0.1, 0)
        marks.append((account.is_low, account.is_exhausted))
    assert marks == [(False, False)] * 7 + [(True, False)] * 2 + [(True, True)]
