"""Runs components, or the whole program, against Pulumi's mocks: `deploy(program)` and `deploy_stack(config)`."""

import asyncio
import contextlib
import contextvars
import fnmatch
import functools
import json
import runpy
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import pulumi
import yaml
from pulumi.runtime import mocks, rpc, settings
from pulumi.runtime.proto import source_pb2
from pulumi.runtime.stack import wait_for_rpcs

from rankyard.runner import bundle
from tests.support.rig import ROOT

_SCRATCH = tempfile.TemporaryDirectory()
_own_code, _controller_code = map(functools.cache, (bundle.own_code, bundle.controller_code))
ACCOUNT, REGION = "123456789012", "us-east-1"
ZONES = [f"{REGION}{letter}" for letter in "abc"]
ECR_HOST, ECR_TOKEN = f"{ACCOUNT}.dkr.ecr.{REGION}.amazonaws.com", "the-registry-token"
DIGEST = "sha256:" + "d" * 64
AWS_AMI, OWN_AMI = "ami-0a0a0a0a", "ami-0b0b0b0b"  # 30 GiB on /dev/xvda, and 75 GiB on /dev/sda1.
OWN_VPC, OWN_SUBNETS = "vpc-0a", {"subnet-0a": ZONES[0], "subnet-0b": ZONES[1], "subnet-1b": ZONES[1]}


@dataclass
class Type:
    vcpus: int
    gib: int
    gpus: int = 0
    efa: int = 0
    nvme_gb: int = 0
    maker: str = "NVIDIA"
    architecture: str = "x86_64"
    zones: tuple = tuple(ZONES)
    strategies: tuple = ("cluster", "spread")


INSTANCE_TYPES = {
    "m6i.large": Type(2, 8),
    "m6i.4xlarge": Type(16, 64),
    "m7g.large": Type(2, 8, architecture="arm64"),
    "g6f.large": Type(2, 8, maker="a part of NVIDIA"),
    "p6-b300.48xlarge": Type(192, 4096, 8, 16),
    "m7i-flex.large": Type(2, 8, strategies=("spread",)),
    "g4dn.xlarge": Type(4, 16, 1, nvme_gb=125),
    "g4dn.2xlarge": Type(8, 32, 1, nvme_gb=225),
    "g4dn.12xlarge": Type(48, 192, 4, 1, 900),
    "g5.xlarge": Type(4, 16, 1, nvme_gb=250),
    "g5.2xlarge": Type(8, 32, 1, nvme_gb=450),
    "g5.12xlarge": Type(48, 192, 4, 1, 3800),
    "p4d.24xlarge": Type(96, 1152, 8, 4, 8000, zones=tuple(ZONES[1:])),
    "dl1.24xlarge": Type(96, 768, 8, 4, 4000, maker="Habana"),
}


def _filter(args):
    return args["filters"][0]["values"][0]


def _offerings(args):
    by_zone = args.get("locationType") == "availability-zone"
    names = fnmatch.filter(INSTANCE_TYPES, _filter(args) if args.get("filters") else "*")
    offers = []
    for name in names:
        places = INSTANCE_TYPES[name].zones if by_zone else [REGION]
        offers += [(name, place) for place in places]
    return {"instanceTypes": [name for name, _ in offers], "locations": [place for _, place in offers]}


def _instance_type(args):
    kind = INSTANCE_TYPES[args["instanceType"]]
    parts = [{"count": 0, "manufacturer": "NVIDIA"}] if "part" in kind.maker else []
    return {
        "defaultVcpus": kind.vcpus,
        "memorySize": kind.gib * 1024,
        "gpuses": [{"count": kind.gpus, "manufacturer": kind.maker}] if kind.gpus else parts,
        "supportedArchitectures": [kind.architecture],
        "efaSupported": kind.efa > 0,
        "efaMaximumInterfaces": kind.efa,
        "totalInstanceStorage": kind.nvme_gb,
        "supportedPlacementStrategies": list(kind.strategies),
    }


def _ami(args):
    known = {AWS_AMI: ("/dev/xvda", 30, "x86_64"), OWN_AMI: ("/dev/sda1", 75, "x86_64")}
    known["ami-0c0c0c0c"] = ("/dev/xvda", 30, "arm64")
    if _filter(args) not in known:
        raise LookupError("Your query returned no results")
    device, gib, architecture = known[_filter(args)]
    disks = [{"deviceName": device, "ebs": {"volume_size": str(gib)}}]
    return {"rootDeviceName": device, "architecture": architecture, "blockDeviceMappings": disks}


def _bucket(args, more=()):
    if args["bucket"] not in ("my-runs", *more):
        raise LookupError("couldn't find resource")
    return args | {"bucketRegion": REGION}


LOOK_UPS = {
    "getCallerIdentity": lambda _: {"accountId": ACCOUNT, "arn": f"arn:aws:iam::{ACCOUNT}:user/deployer"},
    "getRegion": lambda _: {"region": REGION},
    "getAvailabilityZones": lambda _: {"names": ZONES},
    "getInstanceTypeOfferings": _offerings,
    "getInstanceType": _instance_type,
    "getParameter": lambda args: {"value": "ami-0c0c0c0c" if "arm64" in args["name"] else AWS_AMI},
    "getAmi": _ami,
    "getDefaultTags": lambda _: {"tags": {}},
    "getParametersByPath": lambda _: {"names": [], "values": []},
    "getObjects": lambda _: {"keys": []},
    "getVpc": lambda _: {"cidrBlock": "172.31.0.0/16", "enableDnsSupport": True, "enableDnsHostnames": True},
    "getRouteTables": lambda _: {"ids": ["rtb-0a"]},
    "getRouteTable": lambda _: {"routes": [{"cidrBlock": "0.0.0.0/0", "natGatewayId": "nat-0a"}]},
    "getSubnets": lambda args: {"ids": list(OWN_SUBNETS) if _filter(args) == OWN_VPC else []},
    "getSubnet": lambda args: {"availabilityZone": OWN_SUBNETS.get(args["id"]), "cidrBlock": f"range of {args['id']}"},
    "getSecurityGroup": lambda _: {"id": "sg-default"},
    "getBucket": _bucket,
    "getRepositories": lambda _: {"names": ["mine"]},
    "getRepository": lambda args: {"repositoryUrl": f"{ECR_HOST}/{args['name']}", "arn": "arn:repository"},
    "getAuthorizationToken": lambda _: {
        "userName": "AWS",
        "password": ECR_TOKEN,
        "proxyEndpoint": f"https://{ECR_HOST}",
    },
    "getImage": lambda _: {"imageDigest": DIGEST},
    "getRegistryImage": lambda _: {"sha256Digest": DIGEST},
}


@dataclass
class Resource:
    type: str
    name: str
    inputs: dict  # As Pulumi sends them: camelCase keys, and numbers as floats.
    urn: str = ""
    request: object = None  # The options: .retainOnDelete, .ignoreChanges, .dependencies and so on.

    def __getitem__(self, key):
        return self.inputs[key]

    def json(self, key):
        return json.loads(self.inputs[key])

    @property
    def former_urns(self):
        """What its aliases stand for."""
        head, _, name = self.urn.rpartition("::")
        for spec in (alias.spec for alias in self.request.aliases):
            parent = spec.parentUrn.rpartition("::")[0]
            yield f"{f'{parent}${self.type}' if parent else head}::{spec.name or name}"


@dataclass
class Deployment:
    resources: list = field(default_factory=list)
    result: object = None
    look_ups: list = field(default_factory=list)  # The name and the arguments of each that was made.

    def all(self, kind, name=""):
        """`kind` is a class's name, like LaunchTemplate; `name` is any part of the resource's name."""
        found = [r for r in self.resources if r.type.endswith(f":{kind}") and name in r.name]
        return [r for r in found if r.request.custom] or found  # A component may be named as what it holds.

    def one(self, kind, name=""):
        found = self.all(kind, name)
        assert len(found) == 1, f"{kind} {name}: {[resource.name for resource in found]}"
        return found[0]


class _Mocks(pulumi.runtime.Mocks):
    def __init__(self, look_ups, outputs, asked):
        self.look_ups, self.outputs, self.asked = LOOK_UPS | look_ups, outputs, asked

    def call(self, args):
        answer = self.look_ups[name := args.token.rpartition(":")[2]]
        self.asked.append((name, args.args, args.provider))
        try:
            return answer(args.args)
        except LookupError as error:  # As a provider reports it: the look-up fails, and the program may go on.
            return {}, [("", str(error))]

    def new_resource(self, args):
        kind, service = args.typ.rpartition(":")[2], args.typ.split(":")[1].partition("/")[0]
        name = args.inputs.get("name") or args.inputs.get("bucket") or f"{args.name}-1234567"
        made = {"name": name, "arn": f"arn:aws:{service}:{REGION}:{ACCOUNT}:{kind.lower()}/{name}"}
        made |= {
            "Bucket": {"bucket": name, "arn": f"arn:aws:s3:::{name}"},
            "Role": {"arn": f"arn:aws:iam::{ACCOUNT}:role/{name}"},
            "Repository": {"repositoryUrl": f"{ECR_HOST}/{name}"},
            "Image": {"repoDigest": f"{str(args.inputs.get('imageName')).rpartition(':')[0]}@{DIGEST}"},
            "ComputeEnvironment": {"ecsClusterArn": f"arn:aws:ecs:{REGION}:{ACCOUNT}:cluster/AWSBatch-{name}"},
            "LaunchTemplate": {"latestVersion": 3},
            "LoadBalancer": {"dnsName": f"{name}.elb.amazonaws.com", "arnSuffix": f"app/{name}/1"},
            "TargetGroup": {"arnSuffix": f"targetgroup/{name}/1"},
            "Queue": {"url": f"https://sqs.{REGION}.amazonaws.com/{ACCOUNT}/{name}"},
        }.get(kind, {})
        return f"{args.name}-id", args.inputs | made | self.outputs.get(kind, {})


class _Monitor(mocks.MockMonitor):
    """Also keeps each resource's options, and gives it the URN that the engine would."""

    def __init__(self, answers, deployment):
        super().__init__(answers)
        self.deployment = deployment

    def make_urn(self, parent, type_, name):
        parent_type = parent.split("::")[2] if parent else "pulumi:pulumi:Stack"
        chain = type_ if parent_type == "pulumi:pulumi:Stack" else f"{parent_type}${type_}"
        return f"urn:pulumi:{pulumi.get_stack()}::{pulumi.get_project()}::{chain}::{name}"

    def RegisterResource(self, request):
        reply = super().RegisterResource(request)
        assert all(other.urn != reply.urn for other in self.deployment.resources), f"duplicate URN {reply.urn}"
        inputs = rpc.deserialize_properties(request.object)
        if isinstance(asset := inputs.get("source"), pulumi.FileAsset):
            inputs["source"] = Path(asset.path).read_bytes()
        self.deployment.resources.append(Resource(request.type, request.name, inputs, reply.urn, request))
        return reply


def deploy(program, *, config=None, stack="dev", secret_keys=(), look_ups=None, outputs=None, preview=False):
    """Run `program` to the end. Its return value, with Outputs resolved, is the deployment's `result`.

    `look_ups` adds answers by function name, like {"getListener": lambda args: {...}}; `outputs` adds by class name.
    """
    deployment = Deployment()
    answers = _Mocks(look_ups or {}, outputs or {}, deployment.look_ups)
    texts = {}
    for key, value in (config or {}).items():
        full_key = key if ":" in key else f"rankyard:{key}"
        texts[full_key] = value if isinstance(value, str) else json.dumps(value)

    async def run():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))  # More would only wait for the GIL.
        settings.SETTINGS.outputs.clear()  # A program that raised leaves some, which belong to a closed loop.
        settings.set_root_resource(None)
        pulumi.runtime.set_mocks(answers, "rankyard", stack, preview=preview, monitor=_Monitor(answers, deployment))
        pulumi.runtime.set_all_config(texts, list(secret_keys))
        try:
            deployment.result = await pulumi.Output.from_input(program()).future()
        finally:
            await wait_for_rpcs()

    # Images' contexts are copied below the working directory, which tests beside this one must not share.
    with (
        contextlib.chdir(_SCRATCH.name if Path.cwd() == ROOT else Path.cwd()),
        mock.patch("rankyard.components.ecs.server_bundle.own_code", _own_code),
        mock.patch("rankyard.components.operations.controller.controller_code", _controller_code),
        # For each resource, Pulumi would read the source of every frame of pytest's.
        mock.patch("pulumi.runtime.resource._get_stack_trace", source_pb2.StackTrace),
    ):
        contextvars.Context().run(asyncio.run, run())
    return deployment


def as_deployed(before):
    """The look-ups that show a program what this earlier deployment left in SSM and S3."""
    parameters = {each["name"]: each["insecureValue"] for each in before.all("Parameter") if "name" in each.inputs}
    objects = {each["key"]: each.inputs.get("content") for each in before.all("BucketObjectv2")}

    def by_path(args):
        found = {name: value for name, value in parameters.items() if name.rpartition("/")[0] == args["path"]}
        return {"names": list(found), "values": list(found.values())}

    return {
        "getParametersByPath": by_path,
        "getObject": lambda args: {"body": objects[args["key"]]},
        "getObjects": lambda args: {"keys": [args["prefix"]]},
        "getBucket": lambda args: _bucket(args, [each["bucket"] for each in before.all("BucketObjectv2")]),
    }


def committed_config(stack):
    config = yaml.safe_load((ROOT / f"Pulumi.{stack}.yaml").read_text())["config"]
    return {key.removeprefix("rankyard:"): value for key, value in config.items()}


def deploy_stack(config, program=ROOT / "__main__.py", **options):
    """Run __main__.py. The `result` is what it exports."""

    def run():
        names = runpy.run_path(str(program))
        return (names.get("published") or names["environment"].published).exports()

    return deploy(run, config=config, **options)


@functools.cache
def committed_stack(stack):
    """dev or prod as it is committed. Tests share it, and must not change it."""
    return deploy_stack(committed_config(stack), stack=stack)
