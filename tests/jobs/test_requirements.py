"""What the client refuses or notices in a job's requirements."""

import pytest

from rankyard.runner.api import Job, RankyardError, Target, load_job, plan
from tests.support.jobs import project
from tests.support.wheels import wheel


@pytest.fixture
def job(tmp_path):
    source = project(tmp_path / "p", "").parent
    (tmp_path / "outside.txt").touch()
    (source / "link.txt").symlink_to(tmp_path / "outside.txt")
    (source / "ignored.txt").touch()
    wheel(source / "wheels", "lib")
    (source / ".gitignore").write_text("ignored.txt\n*.whl\n")
    (source / "requirements.txt").write_text("einops\n")
    return load_job(source / "train.yaml").replace(requirements="requirements.txt")


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ("-r ../outside.txt", "names ../outside.txt, which is not in the source"),
        ("-r link.txt", "names link.txt, which is not in the source"),
        ("--constraint=absent.txt", "names absent.txt, which is not in the source"),
        ("-e ../other[dev]", "names ../other, which is not in the source"),
        ("-rignored.txt", "needs ignored.txt, which does not travel"),
        ("--no-index -f \\\n wheels # ours", "needs wheels/lib-1.0-py3-none-any.whl, which does not travel"),
        ("lib @ file:wheels/lib-1.0-py3-none-any.whl --hash=sha256:00", "needs wheels/lib-1.0-py3-none-any.whl"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_that_the_nodes_would_lack_is_refused(job, text, refusal, encoding):
    (job.source / "requirements.txt").write_text(text, encoding, newline="\r\n")
    with pytest.raises(RankyardError, match=refusal):
        plan(job)


@pytest.mark.parametrize(
    ("changes", "refusal"),
    [
        ({"requirements": "../outside.txt"}, "must name a file from the source folder"),
        ({"requirements": "absent.txt"}, "must name a file from the source folder"),
        ({"requirements": "ignored.txt"}, "does not travel.*!ignored.txt"),
        ({"command": ["/usr/bin/python3", "p.py"]}, "would not see the packages"),
        ({"environment": {"PIP_INDEX_URL": "https://me:pw@example.com"}}, "Name it under secrets"),
    ],
)
def test_a_job_that_cannot_have_its_packages_is_refused(job, changes, refusal):
    with pytest.raises(RankyardError, match=refusal):
        plan(job.replace(**changes))


def test_lines_that_need_no_file_of_ours_pass(job):
    (job.source / "requirements.txt").write_text(
        "# -r absent.txt\n-f https://example.com/wheels\n-f /opt/wheels\n-e git+ssh://git@example.com/a.git#egg=a\n"
        "b @ https://example.com/b.whl\n./win/c-1-py3-none-any.whl; os_name == 'nt'\n-e .\n-r requirements.txt\n"
        "--extra-index-url https://me:${TOKEN}@example.com/simple\n"
    )
    assert not [notice for notice in plan(job).notices if "requirements" in notice]
    with pytest.raises(RankyardError, match="no source folder"):
        plan(Job(command=["p"], requirements="requirements.txt"))


def test_credentials_do_not_go_to_the_bucket(job, bare_stack):
    (job.source / "requirements.txt").write_text("-i https://me:s3cret@example.com/simple\n")
    with pytest.raises(RankyardError, match="holds credentials") as refusal:
        plan(job, Target(stack="dev"))
    local = plan(job)
    assert "a stack would refuse it" in local.summary() and "s3cret" not in str(refusal.value) + str(local.to_dict())


def test_a_file_that_nothing_installs_is_noticed(job, bare_stack):
    def is_noticed(job, stack="dev"):
        return "Nothing installs the source's requirements.txt" in plan(job, Target(stack=stack)).summary()

    without = load_job(job.source / "train.yaml")
    assert is_noticed(without) and not is_noticed(job) and not is_noticed(without, stack=None)
    (job.source / "requirements.txt").write_text("# Nothing yet.\n\n")
    assert not is_noticed(without)


def test_a_file_in_another_encoding_is_named(job):
    (job.source / "requirements.txt").write_text("numpy\n", "utf-16")
    with pytest.raises(RankyardError, match=r"requirements.txt is not UTF-8 text.*Save it as UTF-8"):
        plan(job)
