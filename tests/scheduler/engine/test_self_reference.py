from support.simulation import Simulation, World, step


def test_a_document_that_is_unsafe_is_skipped_unless_it_lists_scenarios():
    world = World()
    world.front_matter = {
        "b": {"is_safe": False, "scenarios": []},
        "c": {"is_safe": False, "scenarios": ["S1"]},
    }
    qa = step("qa", when="self_referential_safe || 'S1' in self_referential_safe_scenarios")
    simulation = Simulation(qa, paths="abc", world=world, workspace={"self_referential": True})

    assert simulation.play().outcome == ("completed", ["qa_passed", "skipped", "qa_passed"])
    assert simulation.skipped == {"qa": "self_referential_unsafe"}
