"""python -m tests.emulator PORT: serve AWS on 127.0.0.1, and to the nodes on their network's gateway."""

import functools
import gc
import io
import json
import logging
import os
import re
import signal
import subprocess
import sys
import threading
import time
from typing import Any

os.environ["MOTO_IAM_LOAD_MANAGED_POLICIES"] = "true"
os.environ["MOTO_DISABLE_GLOBAL_CORS"] = "true"  # No browser calls it.

import boto3
from moto.moto_api._internal.models import moto_api_backend
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, MotoRequestHandler, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from . import calls, chance, ecr, ecs_exec, events, lazy_data, moto_gaps
from .batch import ACCOUNT, Json, Refused, require
from .jobs import BatchWithJobs
from .names import network
from .node import Node

gc.freeze()  # moto has loaded a great many objects, none of them garbage.
gc.set_threshold(200_000)
PORT = int(sys.argv[1])
faults: Json = {}
regions: dict[str, BatchWithJobs] = {}
answered: dict[str, Response] = {}
moto = DomainDispatcherApplication(create_backend_app)
_conditional_writes = threading.Lock()
_clients, _listening, _regions = threading.Lock(), threading.Lock(), threading.Lock()


@functools.cache
def client(region: str, service: str) -> Any:
    with _clients:
        keys = {"aws_access_key_id": "emulator", "aws_secret_access_key": "emulator"}
        return boto3.client(service, region, endpoint_url=f"http://127.0.0.1:{PORT}", **keys)


@functools.cache
def listen(host: str) -> str:
    server = make_server(host, PORT, application, threaded=True, request_handler=MotoRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://{host}:{PORT}"


def url_in_nodes() -> str:
    """Opened when the first node starts, as the network may be made after the emulator."""
    inspect = ["docker", "network", "inspect", "--format={{(index .IPAM.Config 0).Gateway}}", network()]
    gateway = subprocess.check_output(inspect, text=True).strip()
    with _listening:
        return listen(gateway)


def reply(body: Json, status: int = 200, error: str = "") -> Response:
    return Response(json.dumps(body), status, {"x-amzn-ErrorType": error} if error else {}, "application/json")


def tags(batch: BatchWithJobs, request: Request, body: Json) -> Json:
    arn = request.path.removeprefix("/v1/tags/")
    records = [r for r in batch.tagged() if any(k.endswith("Arn") and v == arn for k, v in r.items())]
    require(records, f"{arn} does not exist")
    records[0]["tags"].update(body.get("tags", {}))
    for key in request.args.getlist("tagKeys"):
        records[0]["tags"].pop(key, None)
    return {"tags": records[0]["tags"]}


def batch_call(region: str, request: Request) -> Response:
    if faults.get("throttle", 0) > 0:
        faults["throttle"] -= 1
        return reply({"message": "Too Many Requests"}, 429, "TooManyRequestsException")
    with _regions:
        if region not in regions:
            bus = events.EventBus(region, faults, f"http://127.0.0.1:{PORT}")
            regions[region] = BatchWithJobs(region, functools.partial(client, region), faults, url_in_nodes, bus)
    batch = regions[region]
    body, name = json.loads(request.get_data() or "{}"), request.path.split("/")[2]
    operations = {method.replace("_", ""): method for method in dir(batch)}
    try:
        if name == "tags":
            return reply(tags(batch, request, body))
        require(name in operations, f"the emulator does not have {name}")
        return reply(getattr(batch, operations[name])(body))
    except Refused as error:
        return reply({"message": str(error)}, 400, "ClientException")


def set_faults(request: Request) -> Response:
    """Each call replaces the lasting faults. Three happen once, to a node or a list: loseHost, freeze and notice."""
    wanted = json.loads(request.get_data())
    happenings = {Node.lose_host: "loseHost", Node.freeze: "freeze", Node.give_notice: "notice"}
    happenings = {happen: wanted.pop(name, []) for happen, name in happenings.items()}
    faults.update(wanted)
    for name in faults.keys() - wanted.keys():
        del faults[name]
    for happen, named in happenings.items():
        for node_id in [named] if isinstance(named, str) else named:
            happen(next(node for batch in regions.values() if (node := batch.node(node_id))))
    return reply(faults)


def s3_fault(request: Request) -> Response | None:
    """{"s3": {"calls": REGEX, "delay": SECONDS, "errors": COUNT}} hits the nodes' calls that match "METHOD PATH"."""
    fault = faults.get("s3")
    from_node = re.search(r"Credential=node-.*/s3/aws4_request", request.headers.get("Authorization", ""))
    if not (fault and from_node and re.search(fault["calls"], f"{request.method} {request.path}")):
        return None
    time.sleep(fault.get("delay", 0))
    if fault.get("errors", 0) <= 0:
        return None
    fault["errors"] -= 1
    request.get_data()
    return Response("<Error><Code>InternalError</Code><Message>Please try again.</Message></Error>", 500)


def conditional_write(request: Request) -> Response:
    """Some meet a write that is under way, and must be tried again. {"conflicts": SHARE} says how many."""
    with _conditional_writes:  # moto checks, and only then writes.
        if chance.of("conflicts").random() >= faults.get("conflicts", 0.1):
            return Response.from_app(moto, request.environ, buffered=True)
    request.get_data()
    return Response("<Error><Code>ConditionalRequestConflict</Code><Message>Try again.</Message></Error>", 409)


def ecs_call(request: Request) -> Response | None:
    """For the tasks of Batch's jobs. {"executeCommand": CODE} has ExecuteCommand fail with that error."""
    service, _, operation = request.headers.get("X-Amz-Target", "").rpartition(".")
    if "ContainerService" not in service or operation not in ecs_exec.OPERATIONS:
        return None
    request.environ["wsgi.input"] = io.BytesIO(request.get_data())  # moto may read it again.
    if not ecs_exec.is_batchs(body := json.loads(request.get_data())):
        return None
    nodes = [node for batch in regions.values() for job in list(batch.jobs.values()) for node in job.nodes.values()]
    try:
        return reply(ecs_exec.answer(operation, body, nodes, faults))
    except ecs_exec.EcsRefusal as refusal:
        return reply({"__type": refusal.args[0], "message": refusal.args[1]}, 400)


def close() -> None:
    for batch in list(regions.values()):
        batch.close()


def reset() -> Response:
    """Leaves an empty account, with no job, fault or recorded call."""
    close()
    for each in (regions, faults, answered, calls.recorded, events.errors):
        each.clear()
    chance.reset()
    moto_gaps.reset()
    moto_api_backend.reset()
    return reply({})


def answer(request: Request) -> Response:
    if request.path == "/_emulator/reset":
        return reset()
    if request.path == "/_emulator/end-jobs":
        for batch in list(regions.values()):
            batch.end_jobs()
        return reply({})
    if request.path == "/_emulator/faults":
        return set_faults(request)
    if request.path == "/_emulator/calls":
        return reply({"calls": calls.recorded})
    if request.path == "/_emulator/lambda-errors":
        return reply({"errors": events.errors})
    calls.record(request)
    if refusal := s3_fault(request):
        return refusal
    if of_a_task := ecs_call(request):
        return of_a_task
    if scope := re.search(r"/([a-z0-9-]+)/batch/aws4_request", request.headers.get("Authorization", "")):
        return batch_call(scope[1], request)
    if "/pricing/aws4_request" in request.headers.get("Authorization", ""):
        return reply({"message": "the emulator has no Pricing API"}, 400, "UnknownOperationException")
    if request.headers.get("X-Amz-Target", "").endswith(".GetAccountPlanState"):
        return reply({"accountId": ACCOUNT, "accountPlanType": "PAID", "accountPlanStatus": "ACTIVE"})
    if request.method == "PUT" and ("If-Match" in request.headers or "If-None-Match" in request.headers):
        return conditional_write(request)
    return Response.from_app(moto, request.environ, buffered=True)


def application(environ: Any, start_response: Any) -> Any:
    """The Go SDK now and then drops a very quick reply and asks again: it gets the same reply."""
    request = Request(environ)
    from_go = request.method == "POST" and "aws-sdk-go" in request.user_agent.string
    call = request.headers.get("amz-sdk-invocation-id") if from_go else None
    if call in answered:
        request.get_data()
        return answered[call](environ, start_response)
    response = answer(request)
    if call and response.status_code < 300:
        answered[call] = response
    return response(environ, start_response)


def main() -> None:
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    ecr.install()
    lazy_data.install()
    moto_gaps.install(faults)
    listen("127.0.0.1")
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    try:
        signal.pause()
    finally:
        close()


main()
