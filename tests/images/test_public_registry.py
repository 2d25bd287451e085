"""Public registries hand anyone a token first, and hold images for several architectures."""

import hashlib
import http.server
import json
import threading

import pytest

from rankyard.runner.errors import RankyardError
from rankyard.runner.images.resolve import plan_for_batch
from rankyard.runner.jobs.job import Job
from rankyard.runner.target import Target
from tests.support.account import example_outputs

PART, CONFIG = f"sha256:{'1' * 64}", f"sha256:{'2' * 64}"
INDEX = {"manifests": [{"digest": PART, "platform": {"os": "linux", "architecture": "amd64"}}]}
SERVED = {
    "/v2/open/manifests/v1": INDEX,
    f"/v2/open/manifests/{PART}": {"config": {"digest": CONFIG}, "layers": []},
    f"/v2/open/blobs/{CONFIG}": {"architecture": "amd64"},
}


class Registry(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.split("/")[2] if self.path.startswith("/v2/") else ""
        if self.path.startswith("/token"):
            status, body = 200, {"token": "anyone" if self.path.endswith("open%3Apull") else "useless"}
        elif self.headers["Authorization"] != "Bearer anyone":
            status, body = 401, {}
        else:
            status, body = (200, SERVED[self.path]) if self.path in SERVED else (404, {})
        self.send_response(status)
        realm = f"http://{self.headers['Host']}/token"
        self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",service="test",scope="repository:{name}:pull"')
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture(scope="module")
def host():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def pin(image, architecture="amd64"):
    pool = example_outputs().pools["cpu"]
    pool = pool.model_copy(update={"node": pool.node.model_copy(update={"architecture": architecture})})
    job, target = Job(command=["true"], image=image), Target(outputs=example_outputs())
    return plan_for_batch(job, target, pool.node, build=True, push=True).name


def test_a_tag_is_pinned_to_its_index(host):
    assert pin(f"{host}/open:v1") == f"{host}/open@sha256:{hashlib.sha256(json.dumps(INDEX).encode()).hexdigest()}"
    with pytest.raises(RankyardError, match="is for amd64"):
        pin(f"{host}/open:v1", "arm64")


def test_an_image_that_cannot_be_read_needs_a_digest(host, capsys):
    with pytest.raises(RankyardError, match="Batch nodes pull from ECR and from public"):
        pin(f"{host}/private:v1")
    assert pin(f"{host}/private@{PART}") == f"{host}/private@{PART}"
    assert "was not checked" in capsys.readouterr().err
