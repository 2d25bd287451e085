"""Inputs on this machine that hold globs and links."""

import glob
from pathlib import Path

import pytest

from rankyard.runner.api import Job, plan
from rankyard.runner.errors import RankyardError
from rankyard.runner.jobs.inputs import local_input


@pytest.fixture
def folder(tmp_path):
    for name in ("a.txt", ".hidden.txt", "sub/b.txt", "sub/deep/c.csv", ".cache/d.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "linked").symlink_to("sub/deep")
    return tmp_path


@pytest.mark.parametrize("pattern", ["*", "**", "**/*.txt", "*/*", ".*", ".*/*", "[ab].txt", "**/deep/*", "s?b/**"])
def test_a_glob_matches_what_pythons_does(folder, pattern):
    found = local_input("data", f"{folder}/{pattern}").files().values()
    expected = (folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True))
    assert set(found) == {path for path in expected if path.is_file()}


@pytest.mark.timeout(60)
@pytest.mark.parametrize("pattern", ["", "/**/*"])
def test_bad_links_are_left_out_and_named(folder, pattern):
    for name, target in {"up": "..", "here": ".", "self": "self", "gone": "nothing"}.items():
        (folder / "sub" / name).symlink_to(target)
    found = local_input("data", f"{folder}{pattern}")
    assert [name for name in found.files() if name.startswith("sub")] == ["sub/b.txt", "sub/deep/c.csv"]
    assert list(found.bad_links()) == ["sub/gone", "sub/here", "sub/self", "sub/up"]
    with pytest.raises(RankyardError, match="self is a link that leads nowhere"):
        local_input("data", f"{folder}/sub/self{pattern}")


def test_a_local_plan_names_the_link_that_a_glob_leaves_out(folder):
    (folder / "gone.txt").symlink_to("nothing")
    notices = plan(Job(command=["true"], inputs={"data": f"{folder}/*.txt"}), output=folder / "run").notices
    assert "gone.txt in input data is a link that leads nowhere, so it stays behind." in notices


def test_a_glob_names_a_folder_that_it_may_not_list(folder, monkeypatch, capsys):
    def as_a_plain_user(path, listing=Path.iterdir):  # Root may list anything.
        if path.name == "sub":
            raise PermissionError
        return listing(path)

    monkeypatch.setattr(Path, "iterdir", as_a_plain_user)
    assert list(local_input("data", f"{folder}/**/*.txt").files()) == ["a.txt"]
    assert capsys.readouterr().err == f"You may not list {folder}/sub, so no file in it is matched.\n"
