"""No edit of a stack's file loses data under plain `pulumi up`: each setting, from each value to each other."""

import re
from itertools import permutations

import pytest

from rankyard import components as ry
from rankyard.components import SettingsError
from rankyard.components.config.data_guard import data_problems, with_unrecorded
from rankyard.components.config.deployed import DataRecord
from rankyard.components.config.stack_settings import parse_settings
from rankyard.runner.outputs import StackOutputs
from tests.support.pulumi_mocks import ACCOUNT, REGION, as_deployed, deploy, deploy_stack

OWN = {"storage": "rankyard-dev-runs-1234567", "registry": "rankyard-dev-1234567"}
REQUESTS = "rankyard-dev-service-requests"
QUEUE = f"{REQUESTS}-1234567"
KINDS = {"storage": "bucket", "registry": "repository"}
KEY, OTHER_KEY = (f"arn:aws:kms:{REGION}:{ACCOUNT}:key/{name}" for name in ("one", "other"))
SHARING = {"pools": {"a": {"instanceType": "m6i.large", "sharedFolder": True, "image": "ready@sha256:" + "0" * 64}}}
NOT_SHARING = {"pools": {"a": SHARING["pools"]["a"] | {"sharedFolder": False}}}
FOUND = {"getBucket": lambda args: args, "getRepositories": lambda _: {"names": [*OWN.values(), "one", "two"]}}
FOUND |= {
    "getQueues": lambda args: {"queueUrls": [f"https://sqs/1/{args['queueNamePrefix']}"]},
    "getQueue": lambda args: args | {"url": f"https://sqs/1/{args['name']}", "arn": "arn:queue"},
}


def edit(before, config):
    return deploy_stack(config, look_ups=FOUND | (as_deployed(before) if before else {}))


def alone(key, settings, **options):
    """The component that a stack makes of this key."""
    component, kind = {"storage": (ry.Storage, ry.StorageSettings), "registry": (ry.Registry, ry.RegistrySettings)}[key]
    return deploy(lambda: component("rankyard-dev", kind(**settings), **options).urn, look_ups=FOUND)


def records(deployment):
    found = (each for each in deployment.all("Parameter") if re.search("/data/[^/]+$", each.inputs.get("name", "")))
    return [DataRecord.model_validate_json(each["insecureValue"]) for each in found]


def problems(before, config):
    settings, invalid = parse_settings(config)
    assert not invalid
    return " ".join(data_problems(settings, records(before), None, "rankyard-dev"))


def values(key):
    return [
        {},
        {"name": "one"},
        {"name": "one", "existing": True},
        {"name": OWN[key], "existing": True},
        {"name": "two"},
    ]


@pytest.mark.parametrize("was_deleting", [False, True])
@pytest.mark.parametrize("key", OWN)
def test_a_store_is_left_only_if_the_new_configuration_permits_it(key, was_deleting):
    stacks = [alone(key, value, delete_data=was_deleting) for value in values(key)]
    for (old, before), (new, _) in permutations(zip(values(key), stacks, strict=True), 2):
        name, found = old.get("name", OWN[key]), problems(before, {key: new})
        if new.get("name") == name:
            assert ("cannot be made again" in found) if old.get("existing") else not found
            continue
        is_deleted = not old.get("existing") and was_deleting
        assert f"would {'delete' if is_deleted else 'leave behind'} the {KINDS[key]} {name}" in found
        assert bool(problems(before, {key: new, "leaveBehind": [name]})) == is_deleted
        assert problems(before, {key: new, "leaveBehind": ["another"]})
        assert not problems(before, {key: new, "deleteData": True})


def test_handing_over_marks_everything_as_kept_before_the_program_lets_go_of_it():
    first = edit(None, {"deleteData": True})
    handed = {key: {"name": name, "existing": True} for key, name in OWN.items()}
    second = edit(first, handed)

    def of_the_stores(deployment):
        return [
            each
            for each in deployment.resources
            if each.type.startswith(("aws:s3/", "aws:ecr/")) and "Object" not in each.type
        ]

    # Versions are neither turned on nor off in a bucket that is now the user's.
    deletable = {each.urn for each in of_the_stores(first) if not each.request.retainOnDelete}
    assert deletable and {each.urn for each in of_the_stores(second)} == deletable
    assert (
        not second.all("BucketVersioning")
        and "rules" in second.one("BucketLifecycleConfiguration").request.ignoreChanges
    )
    assert all(each.request.retainOnDelete for each in of_the_stores(second))
    assert not second.one("Bucket")["forceDestroy"] and second.result["bucket"] == first.result["bucket"]
    assert of_the_stores(edit(second, handed)) == []


def test_the_program_refuses_before_it_makes_anything():
    with pytest.raises(
        SettingsError, match=r"storage.name is two, which would leave behind the bucket rankyard-dev-runs"
    ):
        edit(edit(None, {}), {"storage": {"name": "two"}})


@pytest.mark.parametrize("was_deleting", [False, True])
def test_the_shared_folder_is_guarded_too(was_deleting):
    before = edit(None, SHARING | {"deleteData": was_deleting})
    (record,) = (each for each in records(before) if each.kind == "file-system")
    assert not problems(before, SHARING)
    for config in (NOT_SHARING, {}, SHARING | {"sharedFileSystemId": "fs-0b"}):
        assert f"would {'delete' if was_deleting else 'leave behind'} the file system" in problems(before, config)
        assert bool(problems(before, config | {"leaveBehind": [record.name]})) == was_deleting
        assert not problems(before, config | {"deleteData": True})
    settings = parse_settings(SHARING | {"sharedFileSystemId": "fs-0a", "deleteData": True})[0]
    assert "is the stack's own" in data_problems(settings, [record.model_copy(update={"name": "fs-0a"})], None, "")[0]


def queue_alone(settings, name=REQUESTS, look_ups=None, **options):
    return deploy(
        lambda: ry.WorkQueue(name, ry.QueueSettings(**settings), **options).url, look_ups=FOUND | (look_ups or {})
    )


def serving(queue):
    return {"fleet": {}, "service": {"queue": queue}}


@pytest.mark.parametrize("was_deleting", [False, True])
@pytest.mark.parametrize("old", [{}, {"name": "one"}])
def test_the_services_queue_is_guarded_too(old, was_deleting):
    before, name = queue_alone(old, delete_data=was_deleting), old.get("name", QUEUE)
    assert not problems(before, serving(old)) and not problems(before, serving({"name": name, "existing": True}))
    for config in (serving({"name": "two"}), serving({"name": "two", "existing": True}), serving(None), {}):
        assert f"would {'delete' if was_deleting else 'leave behind'} the queue {name}" in problems(before, config)
        assert bool(problems(before, config | {"leaveBehind": [name]})) == was_deleting
        assert not problems(before, config | {"deleteData": True})


def test_a_queue_that_is_not_the_stacks_or_not_the_services_may_be_left():
    existing = queue_alone({"name": "one", "existing": True})
    assert not problems(existing, {}) and not problems(existing, serving({}))
    assert "cannot be made again" in problems(existing, serving({"name": "one"}))
    assert not problems(queue_alone({}, name="another"), {})


@pytest.mark.parametrize("is_recorded", [True, False], ids=["with deleteData", "by release 0.2"])
def test_a_queue_that_would_be_deleted_is_marked_as_kept_before_it_is_handed_over(is_recorded):
    first = edit(None, serving({}) | {"deleteData": True})
    if not is_recorded:
        first.resources.remove(first.one("Parameter", "-queue"))
    with pytest.raises(SettingsError, match=f"service.queue.name is two, which would delete the queue {QUEUE}"):
        edit(first, serving({"name": "two"}))
    handed = {"name": QUEUE, "existing": True}
    second = queue_alone(handed, look_ups=as_deployed(first))
    assert (
        [(each.request.retainOnDelete, each.name) for each in second.all("Queue")]
        == [(True, each.name) for each in first.all("Queue") if not each.request.retainOnDelete]
        != []
    )
    assert not queue_alone(handed, look_ups=as_deployed(second)).all("Queue")


def test_runs_under_an_earlier_key_must_stay_readable():
    stacks = {key: alone("storage", {"kms_key": key}) for key in (None, KEY, OTHER_KEY)}
    for old, new in permutations(stacks, 2):
        config = NOT_SHARING | {"storage": {"kmsKey": new, "logRetentionDays": 1}}
        assert ("pools.a.access.kmsKeys" in problems(stacks[old], config)) == (old is not None)
        pools = {"a": NOT_SHARING["pools"]["a"] | {"access": {"kmsKeys": [old or KEY]}}}
        assert not problems(stacks[old], config | {"pools": pools})


def test_a_stack_of_the_first_release_is_judged_by_its_outputs():
    outputs = StackOutputs.parse(edit(None, SHARING).result, "")
    for config, refused in ((SHARING, False), (NOT_SHARING, True), (SHARING | {"registry": {"name": "two"}}, True)):
        settings = parse_settings(config)[0]
        found = data_problems(settings, with_unrecorded(settings, [], outputs, "rankyard-dev"), outputs, "rankyard-dev")
        assert [("first deploy this release once" in each) for each in found] == [True] * refused
