"""Files as people save them give the rows of a clean one, or a message with the file and line."""

import bz2
import csv
import datetime
import gzip
import json
import lzma

import pyarrow.ipc
import pytest
from hypothesis import given, settings, strategies

from rankyard.runner.errors import RankyardError
from tests.bert.reading.writers import arrow, delimited, json_lines, parquet, workbook, zstd

ROWS = [("Where is my card, please?", "card"), ('"Top up" fails; why', "top"), ("I lost it at the café", "card")]
CSV = 'text,label\n"Where is my card, please?",card\n"""Top up"" fails; why",top\nI lost it at the café,card\n'
SEMICOLONS = 'text;label\nWhere is my card, please?;card\n"""Top up"" fails; why";top\nI lost it at the café;card\n'
TSV = "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS)
JSONL = "".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in ROWS)
ARRAY = json.dumps([{"text": text, "label": label} for text, label in ROWS], indent=2)
COLUMNS = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def without_header(text):
    return text.partition("\n")[2]


SAVED_FORMS = {
    "clean.csv": CSV,
    "mark.csv": "\ufeff" + CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "no-last-newline.csv": CSV.rstrip(),
    "semicolons.csv": SEMICOLONS,
    "sep-line.csv": "sep=;\n" + SEMICOLONS,
    "blank-rows.csv": "\n" + CSV.replace("\n", "\n,\n \n"),
    "no-header.csv": without_header(CSV),
    "no-header-semicolons.csv": without_header(SEMICOLONS),
    "title.csv": "Support questions\n\n" + CSV,
    "padded-title.csv": "Support questions,\n" + CSV,
    "title-with-comma.csv": "Exported on May 3, 2026\n" + CSV,
    "title-no-header.csv": "Support questions\n" + without_header(CSV),
    "capitals.csv": " Text , LABEL \n" + without_header(CSV),
    "trailing-commas.csv": CSV.replace("\n", ",\n"),
    "header-twice.csv": CSV + "text,label\n",
    "row-numbers.csv": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CSV.splitlines())),
    "tabs.csv": TSV,
    "table.txt": TSV,
    "quotes-in-text.tsv": TSV,
    "label-first.tsv": "".join(f"{label}\t{text}\n" for text, label in ROWS),
    "spreadsheet.tsv": TSV.replace('"Top up" fails; why', '"""Top up"" fails; why"'),
    "all-quoted.tsv": "".join('"{}"\t"{}"\n'.format(t.replace('"', '""'), b) for t, b in [("text", "label"), *ROWS]),
    "clean.jsonl": JSONL,
    "untidy.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "packed.CSV.gz": gzip.compress(CSV.encode()),
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "packed.csv.bz2": bz2.compress(CSV.encode()),
    "packed.tsv.xz": lzma.compress(TSV.encode()),
    "packed.jsonl.zst": zstd(JSONL.encode()),
    "two-frames.jsonl.zst": zstd(JSONL[:50].encode()) + zstd(JSONL[50:].encode()),
    "packed.json.gz": gzip.compress(ARRAY.encode()),
    "joined-with-marks.csv": "\ufeff" + CSV.replace("I lost", "\ufefftext,label\nI lost"),
    "joined-with-marks.jsonl": "".join(f"\ufeff{line}\n" for line in JSONL.splitlines()),
    "bars.csv": delimited([("text", "label"), *ROWS], "|"),
    "all-quoted.csv": delimited([("text", "label"), *ROWS], quoting=csv.QUOTE_ALL),
    "numbered-by-pandas.csv": delimited([(0, 1), *ROWS]),
    "array.json": ARRAY,
    "one-line.json": json.dumps(json.loads(ARRAY)),
    "lines.json": JSONL,
    "lists-of-one.jsonl": json_lines({"text": text, "label": [label]} for text, label in ROWS),
    "fasttext.train": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
    "clean.parquet": parquet(COLUMNS),
    "categories.parquet": parquet(COLUMNS | {"label": pyarrow.array(COLUMNS["label"]).dictionary_encode()}),
    "stream.arrow": arrow(COLUMNS),
    "file.feather": arrow(COLUMNS, pyarrow.ipc.new_file),
    "clean.xlsx": workbook(rows=[("text", "label"), *ROWS]),
    "title.xlsx": workbook(empty=[], rows=[("Support questions",), (), ("text", "label"), *ROWS]),
    "indented.xlsx": workbook(rows=[(None, *row) for row in [("text", "label"), *ROWS]]),
}


@pytest.mark.parametrize("name", SAVED_FORMS)
def test_every_saved_form_gives_the_same_rows(name, read):
    assert read(name, SAVED_FORMS[name]).labelled == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "a.csv, line 1: the file is empty"),
        ("a.csv", "text,label\n\n", "a.csv, line 1: the file is empty"),
        ("a.csv", CSV + "one, two,card\n", "a.csv, line 5: the table has 2 column.*this row has 3"),
        ("a.csv", CSV + "only text\n", "a.csv, line 5: .*this row has 1"),
        ("a.csv", "text,label\none, two,a\nthree, four,b\n", "a.csv, line 2: .*this row has 3"),
        ("a.csv", CSV + "no label,\n", "a.csv, line 5: column 'label' has no label"),
        ("a.csv", CSV + '"never closed,card\nmore,top\n', "a.csv, line 5: the quotes"),
        ("a.csv", CSV.encode("cp1252"), "a.csv, line 4: this is not UTF-8"),
        ("a.csv", CSV.encode("utf-16"), "a.csv, line 1: this is not UTF-8"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-9], "gzip data is damaged"),
        ("a.jsonl", JSONL + '{"text": \n', "a.jsonl, line 4: this is not JSON"),
        ("a.jsonl", JSONL + "[1]\n", "a.jsonl, line 4: this is not a JSON object"),
        ("a.jsonl", JSONL + '{"text": "a", "label": {"x": 2}}\n', "a.jsonl, line 4: column 'label' holds"),
        ("a.jsonl", JSONL + '{"text": "\\ud800", "label": "x"}\n', "a.jsonl, line 4: 'text' holds"),
        ("a.parquet", b"PAR1 cut short", "a.parquet is not a whole Parquet file"),
        ("a.xlsx", b"PK", "a.xlsx is not a whole Excel workbook"),
        ("a.xls", b"PK", "a.xls is not a kind of file"),
        ("a.arrow", b"cut short", "a.arrow is not a whole Arrow file"),
        ("a.csv.bz2", bz2.compress(CSV.encode())[:-9], "bzip2 data is damaged"),
        ("a.csv.xz", lzma.compress(CSV.encode())[:-9], "xz data is damaged"),
        ("a.csv.zst", zstd(CSV.encode())[:-9], "zstd data is damaged"),
        ("a.csv.gz", CSV, "gzip data is damaged"),
        ("a.json", ARRAY[:-30], "a.json, row 3: this is not JSON"),
        ("a.json", ARRAY + ARRAY, "More follows the end of the array"),
        ("a.json", json.dumps({"text": {"0": "a b"}, "label": {"0": "x"}}), "orient='records'"),
        ("a.json", json.dumps({"version": "2", "data": [{"text": "a b"}]}), "with the rows inside it"),
        ("a.json", json.dumps({"data": []}, indent=1), "spread over lines"),
        ("a.txt", JSONL, "a.txt holds JSON. Rename it to end in .jsonl"),
        ("a.csv", LFS_POINTER, "a.csv is only a Git LFS pointer.*git lfs pull"),
        ("a.parquet", LFS_POINTER, "a.parquet is only a Git LFS pointer"),
        ("a.conll", "Paris B-LOC\n", "Use --task tag"),
        ("a.csv", "1,20,300\n2,30,400\n", "no column seems to hold the text, among '1', '2', '3'"),
        ("a.csv", "title,story,label\na b c d e,f g h i j,x\n", "'title', 'story'. Choose with --text-column"),
        ("a.csv", "text,topic,sentiment\na b,x,y\n", "'topic', 'sentiment'. Choose with --label-column"),
        ("a.csv", "text\na b\n", "no column left for the label"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "bytes",
)
def test_a_fault_is_named(name, content, message, read):
    with pytest.raises(RankyardError, match=message):
        read(name, content)


def test_parquet_plain_and_gzipped(read):
    content = parquet({"id": [7, 8, 9], "text": COLUMNS["text"], "label": [0.0, 1.0, 0.0], "tags": [[1]] * 3})
    found = read("a.parquet", content)
    assert found.labelled == [(text, str(n % 2)) for n, (text, _) in enumerate(ROWS)]
    assert found.reading.unused_columns == ["id", "tags"]
    assert read("a.parquet.gz", gzip.compress(content)).rows == found.rows


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_line_breaks_inside_quotes_stay_in_the_row_and_count_as_lines(name, separator, read):
    rows = read(name, 'text,label\r\n"one\r\ntwo",a\r\nthree,b\r\n'.replace(",", separator)).rows
    assert [(row.line, row.text) for row in rows] == [(2, "one\ntwo"), (4, "three")]


def test_a_tsv_may_first_show_its_quoting_far_down(read):
    texts = [f"row number {n}" for n in range(505)] + ['one "x"\ntwo', "tab\there", '"all quoted"', "the last"]
    assert read("a.tsv", delimited([("text", "label"), *((text, "x") for text in texts)], "\t")).texts == texts


def test_an_unclosed_quote_in_a_tsv_swallows_nothing(read):
    found = read("a.tsv", 'text\tlabel\n"so it begins\ta\nplain\tb\nand so it ends"\ta\n')
    assert found.texts == ['"so it begins', "plain", 'and so it ends"']


def test_one_column_keeps_its_semicolons(read):
    assert read("a.csv", "text\na; b\nc; d\ne; f\n", "mlm").texts == ["a; b", "c; d", "e; f"]


@settings(max_examples=75, derandomize=True, deadline=None, database=None)
@given(strategies.lists(strategies.text('ab ,;"\t\n|é', min_size=1).map(str.strip).filter(bool), min_size=1))
def test_whatever_a_csv_writer_writes_is_read_back(read_path, tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(delimited([("text", "label"), *((text, "x") for text in texts)]).encode())
    assert read_path(path).texts == texts


def test_text_is_one_row_a_line_and_a_huge_line_is_cut_between_words(read):
    assert [row[:2] for row in read("a.txt", '\ufeffa, "b\r\n \r\nc\td', "mlm").rows] == [(1, 'a, "b'), (3, "c\td")]
    found = read("long.txt", "abcdef " * 50_000, "mlm")
    assert " ".join(found.texts).split() == ["abcdef"] * 50_000 and max(map(len, found.texts)) < 101_000
    assert found.reading.rows == 1


def test_a_huge_field_of_a_corpus_comes_in_pieces(read):
    found = read("a.jsonl", json_lines([{"text": "abcdef " * 50_000}]), "mlm")
    assert " ".join(found.texts).split() == ["abcdef"] * 50_000 and max(map(len, found.texts)) <= 100_000
    assert found.reading.rows == 1


def test_json_in_a_corpus_of_plain_text_is_pointed_out(read):
    found = read("a.txt", JSONL, "mlm")
    assert found.texts == JSONL.splitlines() and "rename it to end in .jsonl" in found.notices


def test_a_json_array_longer_than_a_chunk(read):
    objects = [{"text": f"{n} " + "é" * 1000, "label": "x"} for n in range(100)]
    assert read("a.json", json.dumps(objects)).texts == [each["text"] for each in objects]


def test_a_json_key_that_comes_late_is_named(read):
    objects = [{"text": "a b", "label": "x"}] * 250 + [{"text": "a b", "label": "x", "note": "late"}]
    assert "The key 'note' is not read" in read("a.jsonl", json_lines(objects)).notices


def test_one_json_row_may_hold_a_list_of_objects(read):
    assert read("a.jsonl", json_lines([{"sentence": "Hello", "spans": [{"start": 0}]}]), "predict").texts == ["Hello"]


def test_a_sheets_numbers_and_dates_are_spelled_as_in_a_csv(read):
    rows = [("text", "label"), ("a b c", 1), ("d e f", 2.0), (datetime.date(2026, 1, 2), True)]
    assert read("a.xlsx", workbook(rows=rows)).labelled == [("a b c", "1"), ("d e f", "2"), ("2026-01-02", "True")]


def test_the_sheets_that_are_not_read_are_named_also_in_a_refusal(read):
    rows, notes = [("text", "label"), *ROWS], [("Exported on Monday",)]
    assert "Only the sheet 'rows' is read, and not 'notes'" in read("a.xlsx", workbook(rows=rows, notes=notes)).notices
    with pytest.raises(RankyardError, match="Only the sheet 'notes' is read, and not 'rows'"):
        read("b.xlsx", workbook(notes=notes, rows=rows))


def test_a_sheet_is_chosen_by_name_or_number(read):
    content = workbook(notes=[("Exported on Monday",)], rows=[("text", "label"), *ROWS])
    assert read("a.xlsx", content, sheet="rows").labelled == read("a.xlsx", content, sheet="2").labelled == ROWS
    with pytest.raises(RankyardError, match=r"--sheet is 'row', but a.xlsx has only 'notes', 'rows'"):
        read("a.xlsx", content, sheet="row")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8"])
@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_an_encoding_is_taken_as_given(name, encoding, read):
    content = CSV if name == "a.csv" else ARRAY.replace("\\u00e9", "é")
    assert read(name, content.encode(encoding), encoding=encoding).labelled == ROWS


def test_a_wrong_encoding_is_named(read):
    with pytest.raises(RankyardError, match="line 4: this is not ascii text"):
        read("a.csv", CSV, encoding="ascii")
    with pytest.raises(RankyardError, match=r"a\.csv is not utf-16 text"):
        read("a.csv", CSV, encoding="utf-16")
