"""Starts a service's container as ECS would, which the emulator does not."""

import contextlib
import subprocess
import uuid

import boto3
import httpx

from tests.support.rig import wait_until


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@contextlib.contextmanager
def started_task(arn, secrets):
    """Only the address of AWS, the credentials and the secrets, which are by ARN, are added to the definition."""
    definition = boto3.client("ecs", arn.split(":")[3]).describe_task_definition(taskDefinition=arn)
    [container] = definition["taskDefinition"]["containerDefinitions"]
    variables = [f"{item['name']}={item['value']}" for item in container["environment"]]
    variables += [f"{item['name']}={secrets[item['valueFrom']]}" for item in container["secrets"]]
    variables += ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"]
    name = f"rankyard-test-service-{uuid.uuid4().hex[:8]}"
    options = ["--detach", "--init", "--network=host", f"--name={name}", *(f"--env={item}" for item in variables)]

    def healthy():
        assert run("docker", "inspect", "--format={{.State.Running}}", name) == "true", run("docker", "logs", name)
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{container['portMappings'][0]['hostPort']}").status_code == 200

    run("docker", "run", *options, container["image"], *container["command"])
    try:
        wait_until(healthy, 180, "a healthy container")
        run("docker", "exec", name, *container["healthCheck"]["command"][1:])
        yield name
    finally:
        run("docker", "rm", "--force", name)
