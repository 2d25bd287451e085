"""What a submission sends to the bucket, and what it never does."""

import gzip

import pytest

from rankyard.runner.api import Job, RankyardError, plan
from rankyard.runner.contract.run import checkpoints
from tests.support.stored_runs import stored_run


def test_no_key_file_of_the_home_folder_reaches_the_bucket(stack, tmp_path, monkeypatch, capsys):
    for name in (".aws/credentials", ".ssh/id_rsa", ".netrc", "p.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("print()" if name == "p.py" else "hush")
    monkeypatch.setenv("HOME", str(tmp_path))

    run = stack.queued(source=tmp_path, inputs={"data": "~"})

    source = gzip.decompress(stack.bucket.read(f"blobs/{run.record.digests['source']}"))
    blobs = [stack.bucket.read(name) for name in stack.bucket.list("blobs/")]
    assert b"print()" in source and b"hush" not in source and b"print()" in blobs and b"hush" not in blobs
    said = capsys.readouterr().err
    assert all(f"Key files in {each} stay behind: .aws, .netrc, .ssh." in said for each in ("the source", "input data"))


@pytest.mark.parametrize(("name", "why"), [(".netrc", "hold key files"), ("../../../diary", "leads out of its folder")])
def test_a_manifest_cannot_take_a_key_or_a_file_from_elsewhere_along(stack, tmp_path, name, why):
    hashes = {"DONE": "", name: ""}
    manifest = checkpoints.manifest("checkpoints/step-1/", 1, hashes, node=0, nodes=1, attempt=1, in_source=False)
    folder = stored_run(tmp_path / "run", dict([manifest]) | {f"checkpoints/step-1/{each}": b"" for each in hashes})
    with pytest.raises(RankyardError, match=why):
        plan(Job(command=["true"]), stack.target, resume=str(folder))
