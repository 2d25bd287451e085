"""A pool allows `rankyard shell` only if it is asked to, and only to those who have its own policy."""

from tests.support.iam import allows
from tests.support.pulumi_mocks import ACCOUNT, REGION, deploy_stack

POOLS = {
    "open": {"instanceType": "g5.xlarge", "shell": True},
    "spot": {"instanceType": "g5.xlarge", "spot": True, "shell": True},
    "shut": {"instanceType": "g5.xlarge"},
}
ECS = f"arn:aws:ecs:{REGION}:{ACCOUNT}"


def test_the_setting_reaches_the_definition_the_job_role_and_a_policy_of_that_pool_alone():
    stack = deploy_stack({"pools": POOLS, "defaultPool": "open", "rolePath": "/ml/"})
    for name, settings in POOLS.items():
        is_open, definition = settings.get("shell", False), stack.one("JobDefinition", name).inputs
        assert ('"enableExecuteCommand": true' in str(definition)) == ("ExecuteCommand" in str(definition)) == is_open
        assert (
            allows(stack.one("RolePolicy", f"{name}-job").json("policy"), "ssmmessages:OpenDataChannel", "*") == is_open
        )
        assert ("shellPolicyArn" in stack.result["pools"][name]) == is_open
        assert len(stack.all("Policy", f"{name}-shell")) == is_open
    policy, submitter = stack.one("Policy", "open-shell"), stack.one("Policy", "submitter").json("policy")
    own, other = (f"{ECS}:task/AWSBatch-rankyard-dev-{name}-1234567/0a" for name in ("open", "spot"))
    for action in ("ecs:ExecuteCommand", "ecs:DescribeTasks"):
        assert allows(policy.json("policy"), action, own) and not allows(policy.json("policy"), action, other)
        assert not allows(submitter, action, own)
    assert policy["path"] == "/ml/"
