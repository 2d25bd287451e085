"""The manual is true: its tables are current, its links lead somewhere, and its examples print what it shows."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support.reference import commands, regenerated
from tests.support.rig import ROOT
from tests.support.tiny_model import make_tiny_model

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
# An example, and then some of the lines that it prints. In those, … stands for any text.
TESTED = re.compile(r"<!-- tested -->\n```(sh|python)\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
HUB_MODEL = re.compile(r"google[\w-]*/bert[\w-]+")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each([page for page in PAGES if "<!-- generated" in page.read_text()])
def test_generated_tables_are_current(page):
    assert page.read_text() == regenerated(page), "run `make docs`"


@each(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_guide_is_short_enough_to_read():
    assert sum(len(page.read_text().split()) for page in ROOT.glob("docs/*.md")) <= 22_000


def test_every_file_that_the_architecture_names_exists():
    paths = [f"/{path.relative_to(ROOT)}" for top in ("runner", "components") for path in (ROOT / top).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 30
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []


def test_every_command_that_is_shown_exists_with_its_flags():
    flags = {name: {word for each in command.params for word in each.opts} for name, command in commands()}
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    blocks = "\n".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    shown = [
        shlex.split(line, comments=True) for line in re.findall(r"^(?:\S*/)?rankyard (\w.*)", blocks, re.MULTILINE)
    ]
    assert len(shown) > 20
    for line in shown:
        words = line[: line.index("--")] if "--" in line else line
        name = " ".join(words[: 2 if words[0] in ("stack", "service") else 1])
        assert {word.partition("=")[0] for word in words if word.startswith("-")} <= flags[name], words


@each([page for page in PAGES if TESTED.search(page.read_text())])
@pytest.mark.slow
def test_marked_examples_print_what_the_page_shows(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    make_tiny_model(tmp_path / "tiny")
    environment = os.environ | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    for language, code, shown in TESTED.findall(page.read_text()):
        command = [*(["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]), HUB_MODEL.sub("./tiny", code)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        printed = f"{done.stdout}\n{done.stderr}"
        assert done.returncode == 0 and shown, f"{code}\n{printed}"
        for line in shown.splitlines():
            pattern = ".+".join(map(re.escape, line.split("…")))
            assert re.search(f"^{pattern}$", printed, re.MULTILINE), f"{line}\nis not among\n{printed}"
