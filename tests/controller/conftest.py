import pytest

from rankyard.components.iam.controller_policy import controller_statements
from rankyard.components.iam.policies import Account
from rankyard.runner.contract.job.timeouts import SCALE_VARIABLE
from tests.stack.calls import check_allowed, recorded_calls
from tests.support.account import make_stack


@pytest.fixture(scope="module")
def tended_stack(cpu_image, emulator):
    return make_stack(cpu_image, tended=True, price_per_hour=3.6, boot_seconds=10, scratch_gib=100)


@pytest.fixture
def faults(tended_stack, emulator, monkeypatch):
    """Sets faults, in an account whose minute is short. Afterwards the controller must have kept to its policy."""
    monkeypatch.setenv(SCALE_VARIABLE, "0.3")
    emulator.set_faults(minute=3)
    yield lambda **faults: emulator.set_faults(**{"minute": 3} | faults)
    emulator.set_faults()
    assert emulator.lambda_errors() == []
    policy = controller_statements(tended_stack, [], Account(tended_stack.account, tended_stack.region))
    check_allowed(recorded_calls(emulator, "recorded-lambda"), policy, {"batch:DescribeJobs", "s3:PutObject"})
