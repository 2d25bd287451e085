"""Real builds and pushes."""

import base64
import http.server
import io
import json
import subprocess
import threading
import uuid
import zipfile

import boto3
import pytest

from rankyard.runner.api import open_run, plan, submit
from rankyard.runner.backends import backend_named
from rankyard.runner.backends.batch.submitting.definitions import derived_definition, register
from rankyard.runner.errors import RankyardError
from rankyard.runner.images import commands
from rankyard.runner.images.engine import local_image, local_tags
from rankyard.runner.images.registry import open_repository
from rankyard.runner.images.resolve import NOT_PUSHED_YET
from rankyard.runner.images.settings import FILE, Project
from rankyard.runner.jobs.job import Job
from rankyard.runner.launch import resolve
from rankyard.runner.project.scaffold import initialise
from rankyard.runner.target import Target
from tests.emulator.names import registry
from tests.images.leftovers import remove_images
from tests.support.rig import rankyard


@pytest.fixture
def project(tmp_path, cpu_image, bare_stack, monkeypatch):
    (folder := tmp_path / f"p{uuid.uuid4().hex[:8]}").mkdir()
    (folder / "Dockerfile").write_text(f"FROM {cpu_image}\nCOPY requirements.txt /tmp/\nCOPY . /code\n")
    (folder / "requirements.txt").write_text(f"# {folder.name}")
    (folder / "train.py").write_text("print(1)")
    monkeypatch.chdir(folder)
    yield Project.open(folder)
    remove_images(Project.open(folder).local_repository, bare_stack.registry)


@pytest.fixture
def pin(project, bare_stack):
    def pinned(image="@image", dry_run=False, **how):
        job = Job(command=["python3", "train.py"], image=image, source=project.folder)
        submission, backend = resolve(job, Target(outputs=bare_stack), **how), backend_named("batch")
        planned = backend.plan(submission)
        return (planned if dry_run else backend.build(submission, planned)).record.digests["image"]

    return pinned


def edit(name):
    with open(name, "a") as file:
        file.write("\n# edited")


def test_an_image_is_built_and_pushed_only_when_its_inputs_change(project, pin, bare_stack, capfd):
    assert pin(dry_run=True).endswith(NOT_PUSHED_YET) and local_image(project.local_name) is None
    first = pin()
    assert first.startswith(f"{bare_stack.registry}@sha256:") and "Pushing" in capfd.readouterr().err

    edit("train.py")
    assert pin() == pin(dry_run=True) == first and capfd.readouterr().err == ""
    remove_images(project.local_repository, bare_stack.registry)  # As on a teammate's machine.
    assert pin() == first and "Building" not in capfd.readouterr().err

    edit("requirements.txt")
    assert pin(build=False) == first and "was not built from the Dockerfile" in capfd.readouterr().err
    assert pin(push=False) == first and "Pushing" not in capfd.readouterr().err
    second = pin()
    assert second != first and "Building" not in capfd.readouterr().err
    # The tag has moved on, but the digest that jobs pinned is not left untagged.
    wanted = {"repositoryName": bare_stack.registry.partition("/")[2], "imageIds": [{"imageDigest": first[-71:]}]}
    assert boto3.client("ecr").describe_images(**wanted)["imageDetails"][0]["imageTags"]
    assert pin(f"{bare_stack.registry}:{project.tag}") == second


def test_no_build_and_no_push_with_nothing_to_use(pin):
    with pytest.raises(RankyardError, match="leave out --no-build"):
        pin(build=False)
    with pytest.raises(RankyardError, match="leave out --no-push"):
        pin(push=False)


def test_tags_count_up_and_settings_are_remembered(project, bare_stack):
    def tag_after(*arguments):
        done = rankyard(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["tag"]

    (project.folder / "Dockerfile").rename("Other.Dockerfile")
    (project.folder / "Broken.Dockerfile").write_text("FROM scratch\nCOPY missing /\n")
    assert tag_after("build", "-i", "--dockerfile", "Other.Dockerfile") == "v1"
    failed = rankyard("build", "-i", "--dockerfile", "Broken.Dockerfile")
    assert failed.returncode == 1 and "error: The build of" in failed.stderr and failed.stdout == ""
    assert local_tags(project.local_repository) == ["v1"]
    assert "no registry to push to" in rankyard("push").stderr
    assert tag_after("push", "-i", "--stack", "dev") == "v2"

    # A teammate's tag is taken too.
    for step in (["tag", f"{project.local_repository}:v1"], ["push"]):
        subprocess.run(["docker", *step, f"{bare_stack.registry}:v7"], check=True, capture_output=True)
    assert tag_after("push", "-i") == "v8"
    remembered = {"tag": "v8", "dockerfile": "Other.Dockerfile", "stack": "rankyard/dev", "region": "us-east-1"}
    assert json.loads((project.folder / FILE).read_text()) == {"format": 1} | remembered


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("ENV PATH=/nowhere", "no python3"),
        ("RUN rm $(command -v mpirun)", "no Open MPI"),
        ("RUN rm -r $(python3 -c 'import boto3; print(boto3.__path__[0])')", "no boto3"),
        ('ENTRYPOINT ["echo", "training"]', "ENTRYPOINT"),
    ],
)
def test_an_image_that_cannot_run_a_job_is_refused_before_it_is_pushed(project, pin, cpu_image, step, message, capfd):
    project.dockerfile.write_text(f"FROM {cpu_image}\n{step}\n")
    with pytest.raises(RankyardError, match=message):
        pin()
    assert "Pushing" not in capfd.readouterr().err


def test_images_in_a_registry_outside_ecr(project, pin, bare_stack, request):
    """The same registry under another name, so that it is read over plain HTTP as anyone would read it."""
    repository = f"{registry().replace('127.0.0.1', 'localhost')}/{project.tag}"
    request.addfinalizer(lambda: remove_images(repository))
    (project.folder / "zeros").write_bytes(bytes(3_000_000))
    project.dockerfile.write_text("FROM scratch\nCOPY zeros /\n")
    make = ["docker", "build", "--platform=linux/arm64", f"--tag={repository}:arm", "."]
    subprocess.run(make, check=True, capture_output=True)
    subprocess.run(["docker", "push", f"{repository}:arm"], check=True, capture_output=True)

    with pytest.raises(RankyardError, match=r"is for arm64, but a m6i\.large is amd64"):
        pin(f"{repository}:arm")
    with pytest.raises(RankyardError, match="is not in its registry"):
        pin(f"{repository}:absent")
    opened = open_repository(repository, Target().aws, None)
    (packed,) = opened.image("arm", "arm64").layers
    assert packed["size"] < 10_000 and opened.unpacked_bytes(packed) == pytest.approx(3_000_000, abs=4096)


def test_a_wrong_platform_is_refused_before_the_build(project, pin):
    project.changed(platform="linux/arm64").remember()
    with pytest.raises(RankyardError, match="--platform linux/amd64"):
        pin()
    assert local_image(project.local_name) is None


def test_the_docker_backend_s_image(project, bare_stack, cpu_image):
    job, image_of = Job(command=["true"], source=project.folder), backend_named("docker").image_of
    assert "is to be built first" in plan(job, Target("docker")).summary() and not local_image(project.local_name)
    assert local_image(image_of(job, Target("docker"))).labels["rankyard.inputs"]
    assert image_of(job.replace(image=cpu_image), Target("docker")) == cpu_image
    with pytest.raises(RankyardError, match=f"{bare_stack.pools['cpu'].image} could not be pulled"):
        image_of(job, Target("docker", outputs=bare_stack))
    project.dockerfile.unlink()
    with pytest.raises(RankyardError, match="needs an image"):
        plan(job, Target("docker"))


@pytest.mark.parametrize("through", ["command", "api"])
def test_the_plan_and_its_cost_are_shown_before_anything_is_built(project, bare_stack, emulator, capfd, through):
    emulator.set_faults(runnable="UNDETERMINED")
    if through == "api":
        run = submit(Job(command=["true"], source=project.folder, image="@image"), Target(stack="dev"))
        said = capfd.readouterr().err
    else:
        (project.folder / "train.yaml").write_text("{command: [true], image: '@image'}")
        done = rankyard("run", "--stack", "dev", "--detach")
        run, said = open_run(done.stdout.strip()), done.stderr
    run.cancel()
    assert said.index("Cost: ") < said.index("is to be built and pushed first") < said.index("Building")

    # What was sent has the image's real digest, where the plan had a stand-in.
    batch = boto3.client("batch")
    (job,) = batch.describe_jobs(jobs=[run.record.batch.job_id])["jobs"]
    image = job["nodeProperties"]["nodeRangeProperties"][0]["container"]["image"]
    assert image == run.record.digests["image"] and image in local_image(project.local_name).pinned_names


def test_the_docker_backend_shows_its_plan_before_it_builds(project, tmp_path, capfd):
    run = submit(Job(command=["true"], source=project.folder), Target("docker"), output=tmp_path / "run")
    said = capfd.readouterr().err
    assert said.index(" node") < said.index("Building") and run.wait(120).state == "succeeded"


def test_one_definition_is_derived_for_each_image_and_state_of_the_pool(bare_stack):
    aws, pool = Target().aws, bare_stack.pools["gpu"]

    def revisions(request):
        return aws.client("batch").describe_job_definitions(jobDefinitionName=request["jobDefinitionName"])[
            "jobDefinitions"
        ]

    request = derived_definition(aws, pool, "one@sha256:1")
    assert request["jobDefinitionName"].startswith("dev-gpu-image-") and revisions(request) == []
    register(aws, request)
    register(aws, derived_definition(aws, pool, "one@sha256:1"))
    (registered,) = revisions(request)
    container = registered["nodeProperties"]["nodeRangeProperties"][0]["container"]
    assert (container["image"], container["linuxParameters"]["sharedMemorySize"]) == ("one@sha256:1", 7372)

    names = {request["jobDefinitionName"], derived_definition(aws, pool, "two@sha256:2")["jobDefinitionName"]}
    for size in range(1, 8):  # More revisions than fit on one page.
        request["nodeProperties"]["nodeRangeProperties"][0]["container"]["linuxParameters"]["sharedMemorySize"] = size
        aws.client("batch").register_job_definition(**request | {"jobDefinitionName": pool.job_definition})
        names.add(derived_definition(aws, pool, "one@sha256:1")["jobDefinitionName"])
    assert len(names) == 9


class PrivateIndex(http.server.BaseHTTPRequestHandler):
    WHEEL = "rankyard_test_private-1-py3-none-any.whl"

    def do_GET(self):
        allowed = self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:s3cret-word').decode()}"
        body = io.BytesIO(f'<a href="/{self.WHEEL}">{self.WHEEL}</a>'.encode())
        if self.path.endswith(".whl"):
            with zipfile.ZipFile(body := io.BytesIO(), "w") as wheel:
                info = "rankyard_test_private-1.dist-info"
                wheel.writestr("rankyard_test_private.py", "print('private')")
                wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: rankyard-test-private\nVersion: 1\n")
                wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
                wheel.writestr(f"{info}/RECORD", "")
        self.send_response(200 if allowed else 401)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(body.getvalue() if allowed else b"")


def test_an_index_s_credentials_reach_neither_a_layer_nor_the_history(project, cpu_image, monkeypatch, capfd):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), PrivateIndex) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        place = f"127.0.0.1:{server.server_port}/simple"
        (project.folder / "requirements.txt").write_text("rankyard-test-private\n")
        initialise(project.folder, base_image=cpu_image, extra_index_url=f"http://me:s3cret-word@{place}", force=True)
        # So that pip does not also ask the public index for this made-up name.
        only_here = "ENV PIP_INDEX_URL=file:///nowhere\nWORKDIR"
        project.dockerfile.write_text(project.dockerfile.read_text().replace("WORKDIR", only_here))
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"http://me:s3cret-word@{place}")
        name = commands.build(project.changed(network="host"), Target())["image"]
        server.shutdown()

    def docker(*arguments):
        return subprocess.run(["docker", *arguments], capture_output=True, text=True).stdout

    assert docker("run", "--rm", name, "python3", "-m", "rankyard_test_private") == "private\n"
    newer = "find / -xdev -type f -newer /tmp/packages -o -path '/tmp/*' -type f -o -path '/root/*' -type f"
    files = docker("run", "--rm", name, "sh", "-c", f"{newer} | xargs grep -ahoE 's3cret-word|Name: rankyard-test'")
    assert "Name: rankyard-test" in files
    assert "s3cret" not in files + docker("history", "--no-trunc", name) + docker("inspect", name) + str(
        capfd.readouterr()
    )

    project.dockerfile.write_text(f"FROM {cpu_image}\nARG PIP_EXTRA_INDEX_URL\nRUN true\n")
    with pytest.raises(RankyardError, match="history would show them"):
        commands.build(project, Target())
