"""Tables as people keep them in spreadsheets."""

import io
import zipfile

import pytest

from rankyard.runner.errors import RankyardError
from tests.bert.reading.writers import delimited, workbook

ROWS = [("the boat is late", "ferry"), ("a warm loaf", "bakery"), ("when do we sail", "ferry")]
HEADER = ("text", "label")
SAVED = {"a.csv": delimited, "a.xlsx": lambda rows: workbook(rows=rows)}


def with_result(content, cell):
    """The workbook, with the formula in B2 as a spreadsheet program saves it."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            before, found, rest = old.read(name).partition(b'<c r="B2">')
            new.writestr(name, before + cell + rest.partition(b"</c>")[2] if found else before)
    return file.getvalue()


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("task", ["classify", "multilabel"])
def test_an_error_is_no_label_and_is_named_as_a_text(name, task, read):
    found = read(name, SAVED[name]([HEADER, *ROWS, ("#ERROR!", "bakery")]), task)
    assert found.texts[-1] == "#ERROR!" and "#ERROR!, that is taken for the text" in found.notices
    content = SAVED[name]([HEADER, *ROWS, ("fresh bread", "#N/A")])
    with pytest.raises(RankyardError, match=r" 5: column '\w+' holds the spreadsheet error #"):
        read(name, content, task)
    found = read(name, content, task, skip_bad_rows=True)
    assert (found.labelled, found.reading.skipped) == (ROWS, {"a spreadsheet error": [1, 5]})


def test_an_error_gets_no_answer_and_keeps_its_place(read):
    content = delimited([HEADER, ("#NAME?", "#N/A"), *ROWS])
    found = read("a.csv", content, "predict", keep_columns=["all"])
    assert (found.rows[0].text, found.rows[0].kept, len(found.rows)) == ("", {"label": "#N/A"}, 4)
    assert "spreadsheet error #NAME?, it is read as empty" in found.notices


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize(
    ("notes", "heading", "flags"),
    [
        (("March", "", "", "", "By Ann"), "Category", {}),
        (("From", "May", "", "To", "June"), "Team", {"label_column": "Team"}),
    ],
)
def test_notes_may_reach_the_last_column(name, notes, heading, flags, read):
    rows = [(n, "north", "open", *row) for n, row in enumerate(ROWS)]
    content = SAVED[name]([notes, ("No", "Pier", "State", "Remark", heading), *rows])
    assert read(name, content, **flags).labelled == ROWS


def test_a_last_row_of_totals_is_named(read):
    rows = [("text", "stars"), ("Average", 3), ("a fine trip", 5)]
    assert not read("a.xlsx", workbook(rows=rows), "regress").notices
    assert "The last row ('Total') is" in read("a.xlsx", workbook(rows=[*rows, ("Total", 8)]), "regress").notices


def test_a_forms_choice_may_hold_commas_in_brackets(read):
    rows = [HEADER, ("too slow and dear", "Delivery (speed, cost; box), Price"), ("a mixed day", ":(,:)")]
    found = read("a.csv", delimited(rows), "multilabel")
    assert found.labels == [("Delivery (speed, cost; box)", "Price"), (":(", ":)")]


@pytest.mark.parametrize("mark", ",;")
def test_excels_quotes_between_tabs_are_no_part_of_the_text(mark, read):
    texts = [f"late{mark} again", f"warm{mark} fresh", "on time"]
    content = f'text\tlabel\n"{texts[0]}"\ta\n"{texts[1]}"\tb\non time\ta\n'
    found = read("a.tsv", content)
    assert found.texts == texts and "taken for Excel's" in found.notices
    assert read("a.tsv", content + f"so{mark} quotes are text here\tb\n").texts[0] == f'"{texts[0]}"'


def test_ticked_cells_are_labels(read):
    rows = [("text", "late", "dear"), ("slow and costly", "x", "X"), ("all was well",), ("too slow", "\u2713")]
    assert read("a.xlsx", workbook(rows=rows), "multilabel").labels == [("late", "dear"), (), ("late",)]


@pytest.mark.parametrize("name", ["a.xls", "a.xlsm", "a.ods"])
def test_another_kind_of_workbook_is_to_be_saved_again(name, read):
    with pytest.raises(RankyardError, match=r"save it as \.xlsx"):
        read(name, b"PK")
