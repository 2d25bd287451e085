"""Key files never travel, from any folder or entry point."""

from pathlib import Path

import pytest

from rankyard.components.ecr.build_context import copy_context
from rankyard.runner.api import Job, RankyardError, Target, plan
from rankyard.runner.images import build
from rankyard.runner.images.settings import Project
from rankyard.runner.jobs.inputs import local_input
from rankyard.runner.jobs.source import source_files
from tests.node.nodes import Node, RecordingStore, steps

PRIVATE = "-----BEGIN OPENSSH PRIVATE KEY-----\nhush\n"
KEYS = [
    *(".aws/credentials", ".aws/sso/cache/a.json", ".ssh/id_rsa", ".ssh/work", ".netrc", "copy/id_ed25519", ".env"),
    *("prod.env", ".git-credentials", ".docker/config.json", ".config/gcloud/credentials.db", ".kaggle/kaggle.json"),
    *(".cache/huggingface/token", "ana_accessKeys.csv", "tls/server.pem", "deploy_key", "lab-0123456789ab.json"),
]
OTHERS = {
    **dict.fromkeys(("p.py", "env.py", "id_rsa.pub", ".docker/Dockerfile", "token", "answers.key", "keys.json"), ""),
    "tls/ca.pem": "-----BEGIN CERTIFICATE-----",
    "keys.py": PRIVATE,
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "project", dict.fromkeys(KEYS, PRIVATE) | OTHERS)


def test_the_source_has_none_whatever_an_ignore_file_says(folder):
    write(folder, {".rankyardignore": "!*\n!.ssh/id_rsa"})
    assert source_files(folder).files.keys() == OTHERS.keys() | {".rankyardignore"}
    assert not source_files(folder / ".aws").files and not source_files(folder / ".aws/sso").files


def test_nothing_hidden_at_the_top_of_the_home_folder_travels(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path, dict.fromkeys((".bashrc", ".new-tool/login", ".cache/model/weights", "p.py", "a/.flake8"), ""))
    assert source_files(tmp_path).files.keys() == local_input("data", "~").files().keys() == {"p.py", "a/.flake8"}
    with pytest.raises(RankyardError, match="key files never travel"):
        local_input("data", "~/.*/*")
    assert list(local_input("model", "~/.cache/model").files()) == ["weights"]


def test_an_input_has_none_even_through_a_link(folder, tmp_path):
    assert local_input("data", str(folder)).files().keys() == OTHERS.keys()
    links = write(tmp_path / "links", {"rows.csv": ""})
    (links / "notes.txt").symlink_to(folder / ".netrc")
    (links / "more").symlink_to(folder / ".aws")
    found = local_input("data", str(links))
    assert (list(found.files()), sorted(found.key_files())) == (["rows.csv"], ["more", "notes.txt"])
    assert not local_input("data", str(links / "more")).files()


@pytest.mark.parametrize("given", [".netrc", ".aws/credentials", ".ssh/*", "tls/s*.pem", "linked/credentials"])
def test_an_input_that_names_one_is_refused_on_this_machine_too(folder, given):
    (folder / "linked").symlink_to(".aws")
    with pytest.raises(RankyardError, match=r"key files never travel\. Name what the job needs under secrets"):
        plan(Job(command=["true"], inputs={"data": f"{folder}/{given}"}))


def test_a_node_stores_none_and_its_checkpoint_still_counts(tmp_path):
    node = Node(store := RecordingStore(tmp_path / "store"))
    source = write(node.source, {".env": "", "out/old.env": ""})
    node.files.note_start()
    write(source, {"out/weights": "", "out/signing.pem": PRIVATE})
    node.write("checkpoints/step-1/.netrc", "checkpoints/step-1/DONE", "home/.aws/credentials")
    (node.folder / "settings").symlink_to(source / ".env")

    assert node.finish() == [] and steps(store) == [1]
    assert [name for name in store.stored if "manifest" not in name and "DONE" not in name] == ["out/weights"]
    assert node.warnings == [
        "Not kept, as key files never travel: checkpoints/step-1/.netrc, home/.aws/, out/signing.pem, settings."
    ]


@pytest.mark.parametrize(
    ("steps", "ignored", "is_refused"),
    [
        ("COPY . /code", "", True),
        ("COPY tls /tls\nFROM base\nCOPY --from=0 /tls /tls", "", True),
        ("COPY tls /tls", "tls/server.pem", False),
        ("COPY p.py /code/\nRUN --mount=type=bind,source=.netrc,target=/root/.netrc true", "", False),
    ],
)
def test_an_image_that_would_hold_one_is_not_built(folder, monkeypatch, steps, ignored, is_refused):
    def no_docker(purpose):
        raise RankyardError("It got as far as Docker.")

    monkeypatch.setattr(build, "require_docker", no_docker)
    write(folder, {"Dockerfile": f"FROM base\n{steps}\n", ".dockerignore": ignored})
    with pytest.raises(RankyardError, match="would copy key files" if is_refused else "as far as Docker"):
        build.build_image(Project.open(folder), "", Target())


def test_a_stacks_image_is_built_without_them(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"Dockerfile": "FROM base"}))
    copy = Path(copy_context(folder, Path("Dockerfile")).folder)
    assert {path.relative_to(copy).as_posix() for path in copy.rglob("*") if path.is_file()} == OTHERS.keys()
