from pathlib import Path

import pytest

from tests.support.inputs import as_csv, read, saved
from tokenmill.errors import InputError


@pytest.mark.parametrize(
    "data",
    [
        'id,text\n1,"a, b"\n2,007\n',
        '\ufeff"id","text"\r\n1,"a, b"\r\n2,007',
        'id,text\r1,"a, b"\r2,007\r',
        "id;text\n1;a, b\n2;007\n",
        "sep=;\nid;text\n1;a, b\n2;007\n",
        'id, text\n1, "a, b"\n2, 007\n',
        'id, text\n1,"a, b"\n2, 007\n',
        "id|text\n1|a, b\n2|007\n",
        "id\ttext\n1\ta, b\n2\t007\n",
        ' ID , Text \n1,"a, b"\n2,007\n',
        'My corpus, of 2024, final\nExported:,today,,\n\nid,text,,\n1,"a, b",,\n2,007,,\n',
        '\nid,text\n\n1,"a, b"\n,\n  \n2,007,\n,,\n',
        'id,text\n1,"a, b"\n\ufeffid,text\n2,007\n',
        ',id,text\n0,1,"a, b"\n1,2,007\n',
    ],
)
def test_files_as_people_save_them(tmp_path: Path, data: str) -> None:
    result = read(saved(tmp_path, "a.CSV", data), keep=["id"])
    assert (result.texts, result.kept, result.rejects) == (["a, b", "007"], [{"id": "1"}, {"id": "2"}], {})


def test_a_padded_header_trims_no_text(tmp_path: Path) -> None:
    assert read(saved(tmp_path, "a.csv", "id, text\n1, a \n2,b\n")).texts == [" a ", "b"]


def test_a_10_mb_cell_with_line_breaks(tmp_path: Path) -> None:
    texts = ['a "line",\r\n' * 1_000_000, "after"]
    result = read(saved(tmp_path, "a.csv", as_csv([{"text": text} for text in texts])))
    assert (result.texts, result.lines) == (texts, [2, 1_000_003])


@pytest.mark.parametrize("limit", [17 << 20, 64 << 20])
def test_a_cell_too_long_to_hold_at_once(tmp_path: Path, limit: int) -> None:
    long = f'{"x" * 1000}"\n' * 20_000
    rows = [{"text": long, "more": "a\nb"}, {"text": "after", "more": ""}]
    result = read(saved(tmp_path, "a.csv", as_csv(rows)), max_record_size=limit)
    assert result.texts == ([long, "after"] if limit > len(long) else ["after"])
    assert (result.lines[-1], len(result.rejects)) == (20_004, limit < len(long))


def test_with_one_column_empty_and_blank_cells_are_documents(tmp_path: Path) -> None:
    assert read(saved(tmp_path, "a.csv", 'text\n""\n \n\ntext\na;b\n')).texts == ["", " ", "text", "a;b"]


def test_a_tsv_that_quotes_nothing_keeps_its_quotes(tmp_path: Path) -> None:
    texts = ['"Yes"', '"No," he said', '"open']
    path = saved(tmp_path, "a.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts))
    assert read(path).texts == texts


def test_rows_that_do_not_fit_the_header_are_rejected(tmp_path: Path) -> None:
    result = read(saved(tmp_path, "a.csv", b'text,id\n"a\nb",1\nc, d,2\ne\n"f\n\xe9",3\ng,4\n'))
    assert (result.texts, result.lines, list(result.rejects)) == (["a\nb", "g"], [2, 8], [4, 5, 7])
    assert "3 cells, and the header has 2" in result.rejects[4] and "--encoding" in result.rejects[7]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('id,text\n1,a\n2,"cut\nshort', "line 3: a quoted cell has no end"),
        ('id,text\n1,"No," he said\n', "line 2: text follows a cell's closing quote"),
        ("Text,TEXT\na,b\n", '2 columns are named "text"'),
        ("content,kind\na,image\nb,text\nc,text\n", "Use --text-field content"),
    ],
)
def test_an_ambiguous_file_is_an_error(tmp_path: Path, data: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, "a.csv", data))


def test_chats_come_as_json_strings(tmp_path: Path) -> None:
    assert read(saved(tmp_path, "a.csv", "Messages,tools\n[],{}\n"), chat=True).rows == [
        {"messages": "[]", "tools": "{}"}
    ]
