"""The trainer on the emulated Spot, while its nodes come and go."""

from rankyard.runner.api import Target, submit
from rankyard.runner.contract.control.ledger import Ledger
from tests.support.elastic import assert_no_step_was_lost, assert_trained_as, trainer_jobs, training_on


def test_it_goes_from_3_nodes_to_2_to_4_loses_its_main_node_and_then_all_and_keeps_every_loss(tmp_path, faults):
    def nodes(members):
        return [f"{Ledger.require(run.store).entry(member.job).job_id}#0" for member in members]

    target = Target(stack="dev")
    job, expected = trainer_jobs(tmp_path, target)
    faults(capacity={"dev-spot": 3})
    run = submit(job.replace(nodes="2-4", pool="spot"), target)
    three = training_on(run, 3)
    faults(capacity={"dev-spot": 2}, notice=nodes(three.roster[:1]))
    two = training_on(run, 2, three.generation)
    faults(capacity={"dev-spot": 4})
    four = training_on(run, 4, two.generation)
    faults(capacity={"dev-spot": 3}, loseHost=nodes(four.roster[:1]))
    survivors = training_on(run, 3, four.generation)
    faults(capacity={"dev-spot": 2}, loseHost=nodes(survivors.roster))

    assert_trained_as(run, expected)
    assert run.attempts()[three.generation - 1].failure.kind == "notice"
    assert_no_step_was_lost(run, three.generation)
    assert_no_step_was_lost(run, two.generation)
    assert nodes(two.roster) == nodes(three.roster[1:]) and nodes(survivors.roster) == nodes(four.roster[1:])
