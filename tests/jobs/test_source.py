import io
import os
import tarfile

import pytest

from rankyard.runner.api import RankyardError
from rankyard.runner.contract.storage.archives import archive, unpack
from rankyard.runner.jobs.inputs import local_input
from rankyard.runner.jobs.source import source_files


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def test_only_source_travels(tmp_path):
    kept = {".gitignore": "\ufeff*.log\r\nbuild/\r\n", ".rankyardignore": "!wanted.log\n/data\n", "wanted.log": ""}
    kept |= {"p.py": "", "lib/data/x.py": "", "lib/.gitignore": "own.txt", "own.txt": "", "tool/run.json": "{}"}
    left = [".git/config", ".env", "lib/.env.local", "prod.env", "env/pyvenv.cfg", "env/lib/x.py", "a.log", "build/x"]
    left += ["data/big", "lib/own.txt", "out/model/weights", "lib/__pycache__/x.pyc"]
    write(tmp_path, kept | dict.fromkeys(left, "") | {"out/run.json": '{"format": 1, "id": "x", "job": {}}'})
    assert source_files(tmp_path).files.keys() == kept.keys()


def test_the_repository_above_has_a_say_unless_it_ignores_the_whole_folder(tmp_path):
    write(tmp_path, {".git/config": "", ".gitignore": "*.key\nscratch/", "a/x.key": "", "a/p": "", "scratch/p": ""})
    assert list(source_files(tmp_path / "a").files) == list(source_files(tmp_path / "scratch").files) == ["p"]


def test_a_bundle_is_reproducible_and_follows_no_link_out(tmp_path):
    folder = tmp_path / "project"
    write(tmp_path, {"private": "secret", "project/lib/run.sh": "true"})
    (folder / "lib/run.sh").chmod(0o700)
    (folder / "inside").symlink_to(folder / "lib")
    (folder / "outside").symlink_to("../private")
    found = source_files(folder)
    first = archive(found.files, found.links)
    os.utime(folder / "lib/run.sh", (1, 1))
    assert archive(found.files, found.links) == first and found.outside_links == ["outside"]

    unpack(first, tmp_path / "node")
    assert sorted(os.listdir(tmp_path / "node")) == ["inside", "lib"]
    assert os.readlink(tmp_path / "node/inside") == "lib" and os.access(tmp_path / "node/inside/run.sh", os.X_OK)


def test_too_large_a_source_is_refused_with_its_largest_files(tmp_path):
    write(tmp_path, {"p.py": "", "weights.bin": ""})
    os.truncate(tmp_path / "weights.bin", 3 << 30)
    with pytest.raises(RankyardError, match=r"most is 100 MiB. The largest files are weights.bin \(3 GiB\)"):
        source_files(tmp_path)


@pytest.mark.parametrize(("name", "link"), [("../x", None), ("/x", None), ("a", ".."), ("a", "/etc")])
def test_unpacking_cannot_write_outside_its_folder(tmp_path, name, link):
    content, entry = io.BytesIO(), tarfile.TarInfo(name)
    if link:
        entry.type, entry.linkname = tarfile.SYMTYPE, link
    with tarfile.open(fileobj=content, mode="w") as tar:
        tar.addfile(entry)
    with pytest.raises(RankyardError, match="leads out of its folder"):
        unpack(content.getvalue(), tmp_path / "node")
    assert not [path for path in tmp_path.rglob("*") if path.name != "node"]


def test_an_input_is_a_file_a_folder_or_a_glob(tmp_path):
    folder = tmp_path / "data [1]"
    write(folder, {"a.txt": "", "sub/b.txt": "", "sub/c.csv": ""})
    (folder / "sub/circle").symlink_to(folder)

    def names(given):
        return list(local_input("data", f"{folder}{given}").files())

    assert names("/a.txt") == names("/*.txt") == ["a.txt"]
    assert names("") == ["a.txt", "sub/b.txt", "sub/c.csv"]
    assert names("/*/*.csv") == ["sub/c.csv"]
    with pytest.raises(RankyardError, match="no file matches"):
        names("/*.json")
    with pytest.raises(RankyardError, match="no such file"):
        names("/b.txt")
