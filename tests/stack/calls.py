"""What IAM would be asked for each call that the emulator recorded."""

import json
import urllib.parse
import urllib.request

import boto3

from rankyard.components.iam.policies import Account

_ACCOUNT = Account("123456789012", "us-east-1")


def recorded_calls(emulator, key):
    """The requests of those whose access key starts with `key`, each as (action, resource, context)."""
    with urllib.request.urlopen(f"{emulator.url}/_emulator/calls") as reply:
        calls = [call for call in json.load(reply)["calls"] if call["key"].startswith(key)]
    return [request for call in calls for request in (_s3(call) if call["service"] == "s3" else _other(call))]


def _s3(call):
    bucket, _, key = call["path"][1:].partition("/")
    query, method = call["query"], call["method"]
    if not key:
        assert method == "HEAD" or "list-type" in query, f"no rule for {call}"
        yield "s3:ListBucket", _ACCOUNT.s3_arn(bucket), {"s3:prefix": query["prefix"]} if "prefix" in query else {}
        return
    assert query.keys() <= {"uploads", "uploadId", "partNumber"}, f"no rule for {call}"
    actions = {
        "GET": "GetObject",
        "HEAD": "GetObject",
        "PUT": "PutObject",
        "POST": "PutObject",
        "DELETE": "DeleteObject",
    }
    action = "AbortMultipartUpload" if method == "DELETE" and "uploadId" in query else actions[method]
    yield f"s3:{action}", _ACCOUNT.s3_arn(f"{bucket}/{key}"), {}


def _other(call):
    service = call["service"]
    if service == "batch":
        operations = boto3.client("batch").meta.service_model.operation_names
        operation = next(name for name in operations if name.lower() == call["path"].split("/")[2])
        request = json.loads(call["body"] or "{}")
    elif call["target"]:
        operation, request = call["target"].rpartition(".")[2], json.loads(call["body"])
    else:
        request = dict(urllib.parse.parse_qsl(call["body"]))
        operation = request["Action"]
    action = f"{service}:{operation}"
    if action == "sts:GetCallerIdentity":
        return  # It needs no permission.
    yield from ((action, resource, {}) for resource in _resources(action, request))
    if request.get("tags"):
        yield from ((f"{service}:TagResource", resource, {}) for resource in _resources(action, request))
    if action == "batch:RegisterJobDefinition":
        container = request["nodeProperties"]["nodeRangeProperties"][0]["container"]
        for role in ("jobRoleArn", "executionRoleArn"):
            yield "iam:PassRole", container[role], {"iam:PassedToService": "batch.amazonaws.com"}


def _resources(action, request):
    """From AWS's Service Authorization Reference. Anything else must be allowed on *."""
    service = action.partition(":")[0]

    def arn(kind, name):
        return name if name.startswith("arn:") else _ACCOUNT.arn(service, f"{kind}{name}")

    match action:
        case "batch:SubmitJob":
            named = [arn("job-queue/", request["jobQueue"]), arn("job-definition/", request["jobDefinition"])]
            return [*named, arn("job/", "new")]
        case "batch:TerminateJob":
            return [arn("job/", request["jobId"])]
        case "batch:RegisterJobDefinition":
            return [arn("job-definition/", request["jobDefinitionName"])]
        case "logs:GetLogEvents":
            return [arn("log-group:", f"{request['logGroupName']}:log-stream:{request['logStreamName']}")]
        case "ssm:GetParameter":
            return [arn("parameter/", request["Name"].lstrip("/"))]
        case "secretsmanager:GetSecretValue":
            return [arn("secret:", f"{request['SecretId']}-AbCdEf")]
        case "iam:SimulatePrincipalPolicy" | "iam:GetRole":
            return [f"arn:aws:iam::{_ACCOUNT.id}:role/the-caller"]
    return [arn("repository/", request["repositoryName"])] if "repositoryName" in request else ["*"]
