"""`rerun` executes what a run's record says, so no job may write one."""

from rankyard.components.iam.policies import Account, job_statements
from rankyard.runner.contract.run.layout import stored_name
from rankyard.runner.contract.run.record import new_run_id
from tests.support.iam import allows


def may_write(name):
    policy = {"Statement": job_statements("bucket", Account("1", "us-east-1"))}
    return allows(policy, "s3:PutObject", f"arn:aws:s3:::bucket/runs/{new_run_id('job')}/{name}")


def test_a_job_may_not_write_a_record_but_keeps_its_own_files_of_that_name():
    assert not may_write("run.json") and stored_name("sacred/1/run.json") == "sacred/1/run.json"
    for name in ("run.json", "sacred/1/run.json", f"copies/{new_run_id('other')}/run.json"):
        assert may_write(stored_name(name)), name
