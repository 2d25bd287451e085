import json

import pytest

from rankyard.runner.errors import RankyardError
from rankyard.runner.images.build import next_tag
from rankyard.runner.images.fingerprint import fingerprint
from rankyard.runner.images.names import ImageName, ecr_home
from rankyard.runner.images.settings import FILE, Project

FILES = ["requirements.txt", "train.py", "conf/app.json", "conf/notes.md", "data/big.bin", "runs/one/metrics.jsonl"]


def inputs_of(folder, dockerfile, ignore="", command=()):
    """The files whose edit would start a build."""
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("old")
    (folder / "runs/one/run.json").write_text('{"format": 1, "id": "one", "job": {}}')
    (folder / "Dockerfile").write_text(f"FROM base\n{dockerfile}\n")
    (folder / ".dockerignore").write_text(ignore)
    project, found = Project.open(folder), set()
    for name in [*FILES, "Dockerfile"]:
        before = fingerprint(project, command)
        with (folder / name).open("a") as file:
            file.write("# new")
        found |= {name} if fingerprint(project, command) != before else set()
    assert "Dockerfile" in found
    return found - {"Dockerfile"}


@pytest.mark.parametrize(
    ("dockerfile", "expected"),
    [
        ("RUN pip install boto3", set()),
        ("COPY requirements.txt /tmp/\nRUN pip install -r /tmp/requirements.txt\nCOPY . /code", {"requirements.txt"}),
        ("WORKDIR /code\nCOPY train.py .", set()),
        ("WORKDIR /code\nCOPY train.py /opt/lib/", {"train.py"}),
        ("ENV PYTHONPATH=/a:/src/lib\nCOPY . /src", set(FILES[:-1])),
        ("COPY train.py /usr/local/bin/train", {"train.py"}),
        ("COPY train.py /code/\nRUN python3 /code/train.py --download", {"train.py"}),
        ('copy --chown=1:1 ["conf", "/etc/app"]', {"conf/app.json", "conf/notes.md"}),
        ("ADD *.txt \\\n# why\n  conf/*.json /tmp/", {"requirements.txt", "conf/app.json"}),
        ("RUN --mount=type=bind,source=requirements.txt,target=/r pip install -r /r", {"requirements.txt"}),
        ("RUN --mount=type=cache,target=/root/.cache true", set()),
        ("COPY --from=other conf /conf\nADD https://example.com/data /data", set()),
        ("RUN <<EOF\nCOPY conf /conf\nEOF", set()),
        ("COPY . /src\nFROM base\nCOPY --from=0 /src /src", set(FILES[:-1])),
        ("ARG WHAT=conf\nCOPY ${WHAT} /conf", set(FILES[:-1])),
    ],
)
def test_only_what_the_build_uses_is_an_input(tmp_path, dockerfile, expected):
    assert inputs_of(tmp_path, dockerfile) == expected


def test_the_image_s_copy_of_the_code_counts_once_the_command_names_it(tmp_path):
    assert "train.py" in inputs_of(tmp_path, "WORKDIR /code\nCOPY . .", command=["python3", "/code/train.py"])


@pytest.mark.parametrize(
    ("ignore", "expected"),
    [
        ("data/\n*.md\n./*.py\n", {"requirements.txt", "conf/app.json", "conf/notes.md"}),
        ("**/*.md\n# comment\n/data\n", {"requirements.txt", "conf/app.json", "train.py"}),
        ("*\n!conf/app.json\n", {"conf/app.json"}),
    ],
)
def test_dockerignore_follows_docker_s_rules(tmp_path, ignore, expected):
    assert inputs_of(tmp_path, "COPY . /code\nRUN make", ignore) == expected


def test_settings_are_remembered_and_can_be_forgotten(tmp_path):
    Project.open(tmp_path).changed(tag="v1", network="host").remember()
    Project.open(tmp_path).changed(tag=None, network="").remember()
    assert json.loads((tmp_path / FILE).read_text()) == {"format": 1, "tag": "v1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "Upgrade rankyard"),
        ('{"format": 1, "tga": "v1"}', "Did you mean tag"),
        ('{"format": 1, "tag": "-x"}', "tag is '-x'"),
        ('{"format": 1, "registry": "example.com/a:v1"}', "no tag"),
        ("<<<<<<< HEAD", "not JSON"),
        ("[]", "no format version"),
    ],
)
def test_bad_settings(tmp_path, text, message):
    (tmp_path / FILE).write_text(text)
    with pytest.raises(RankyardError, match=message):
        Project.open(tmp_path)


def test_the_dockerfile_may_be_above_the_source_but_not_above_the_working_folder(tmp_path, monkeypatch):
    (source := tmp_path / "project/src").mkdir(parents=True)
    (tmp_path / "Dockerfile").touch()
    monkeypatch.chdir(source.parent)
    assert Project.holding(source).folder == source
    (source.parent / "Dockerfile").touch()
    assert Project.holding(source).folder == source.parent


def test_the_next_tag_counts_as_numbers():
    assert [next_tag(taken) for taken in ([], ["latest", "v1.2"], ["v9", "v10", "v2"])] == ["v1", "v1", "v11"]


@pytest.mark.parametrize(
    ("text", "repository", "version"),
    [
        ("python", "docker.io/library/python", "latest"),
        ("pytorch/pytorch:2.1", "docker.io/pytorch/pytorch", "2.1"),
        ("localhost:5000/a/b_c", "localhost:5000/a/b_c", "latest"),
        (f"public.ecr.aws/a:v1@sha256:{'0' * 64}", "public.ecr.aws/a", f"sha256:{'0' * 64}"),
    ],
)
def test_image_names(text, repository, version):
    assert (ImageName.parse(text).repository, ImageName.parse(text).version) == (repository, version)


def test_ecr_hosts():
    assert ecr_home("111122223333.dkr.ecr.cn-north-1.amazonaws.com.cn") == ("111122223333", "cn-north-1")
    assert ecr_home("111122223333.dkr.ecr.us-east-1.amazonaws.com.example.com") is None
