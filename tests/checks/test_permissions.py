"""The check of permissions, against an IAM that answers by the stack's own policy."""

from types import SimpleNamespace

from rankyard.components.iam.policies import Account
from rankyard.components.iam.user_policies import submitter_statements
from rankyard.runner.checks.access import check_permissions
from tests.support.account import example_outputs
from tests.support.iam import allows

STACK = example_outputs()


def checked_with_the_policy_of(stack):
    policy = {"Statement": submitter_statements(stack, Account(stack.account, stack.region), [])}

    def simulate(ActionNames, ResourceArns, ContextEntries, **_):
        context = {each["ContextKeyName"]: each["ContextKeyValues"][0] for each in ContextEntries}
        is_allowed = allows(policy, *ActionNames, *ResourceArns, context)
        return {"EvaluationResults": [{"EvalDecision": "allowed" if is_allowed else "implicitDeny"}]}

    iam = SimpleNamespace(simulate_principal_policy=simulate)
    aws = SimpleNamespace(caller=f"arn:aws:iam::{stack.account}:user/anna", client=lambda _: iam)
    return check_permissions(aws, STACK, STACK.pools["cpu"], own_image=False)


def test_cancelling_is_simulated_on_a_job_with_the_stacks_tags():
    assert checked_with_the_policy_of(STACK).result == "pass"
    assert "batch:TerminateJob" in checked_with_the_policy_of(STACK.model_copy(update={"stack": "other"})).detail
