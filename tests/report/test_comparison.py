"""Several runs on one page: what differs, their order, and the metric against each setting."""

import json

import pytest

from tests.support.commands import rankyard_here
from tests.support.stored_runs import stored_run

MARKUP = "</td></svg><img src=x><script>1</script>"


@pytest.fixture
def runs(tmp_path):
    def run(name, rate, kind, loss, **attempt):
        command = ["python3", "p.py", "--epochs", "3", f"--lr={rate}", "--kind", kind]
        rows = "".join(json.dumps({"step": n, "loss": value}) + "\n" for n, value in enumerate([0.01, loss], 1))
        return stored_run(tmp_path / name, {"metrics.jsonl": rows.encode()}, command, **attempt)

    return [
        run("slow", 1e-5, "a", 0.9),
        run("best", 1e-3, MARKUP, 0.2),
        run("diverged", 1e-1, "a", float("nan")),
        run("unfinished", 1e-2, "a", 0.1, state="cancelled"),
        run("second", 1e-4, "a", 0.4),
    ]


def ranking(runs, *flags):
    result = json.loads(rankyard_here("report", *runs, "--json", *flags).stdout)
    return result["differing"], [run["id"] for run in result["ranking"] if run["rank"]]


def test_only_runs_that_succeeded_with_a_number_are_ranked(runs):
    assert ranking(runs) == (["--lr", "--kind"], ["best", "second", "slow"])
    assert ranking(runs, "--rank-by=loss:max")[1] == ["slow", "second", "best"]
    assert "none of these runs has f1" in rankyard_here("report", *runs, "--json", "--rank-by=f1:max").stderr


def test_the_page_plots_the_metric_against_each_setting(runs, tmp_path, show):
    assert rankyard_here("report", *runs, "-o", tmp_path / "page.html").returncode == 0
    show(tmp_path / "page.html", width=400)
    page = show(tmp_path / "page.html")
    first = page.locator("#ranking tbody tr").first.locator("td, th").all_inner_texts()
    assert [cell.strip() for cell in first] == ["1", "best", "succeeded", "0.001", MARKUP, "0.2"]
    assert page.locator("#scatters h2").all_inner_texts() == ["loss by --lr, on a log scale", "loss by --kind"]
    dots = page.locator("#scatters svg").first.locator("circle").all()
    slow, second, best = [[float(dot.get_attribute(axis)) for axis in ("cx", "cy")] for dot in dots]
    assert best[0] - second[0] == pytest.approx(second[0] - slow[0], abs=0.2) and best[1] > second[1] > slow[1]
