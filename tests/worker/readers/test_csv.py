import random
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.inputs import as_csv, read, saved
from tokenmill.errors import InputError
from tokenmill_worker.readers.formats import csv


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
        'Details,,Values\nid,text,score\n1,"a, b",1.5\n2,007,2\n',
        'id,text\r\r\n1,"a, b"\r\r\n2,007\r\r\n',
        ',id,text\n0,1,"a, b"\n1,2,007\n',
    ],
)
def test_files_as_people_save_them(tmp_path: Path, data: str) -> None:
    result = read(saved(tmp_path, "a.CSV", data), keep=["id"])
    assert (result.texts, result.kept, result.rejects) == (["a, b", "007"], [{"id": "1"}, {"id": "2"}], {})


def test_a_padded_header_trims_no_text(tmp_path: Path) -> None:
    assert read(saved(tmp_path, "a.csv", "id, text\n1, a \n2,b\n")).texts == [" a ", "b"]


@pytest.mark.slow
def test_a_10_mb_cell_with_line_breaks(tmp_path: Path) -> None:
    texts = ['a "line",\r\n' * 1_000_000, "after"]
    result = read(saved(tmp_path, "a.csv", as_csv([{"text": text} for text in texts])))
    assert (result.texts, result.lines) == (texts, [2, 1_000_003])


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("cells", "enclosed"),
    [
        (['"Wide load', "second", 'pipe of 20"', "fourth"], ["Wide load\n1\tsecond\n1\tpipe of 20", "fourth"]),
        (['"Yes"', 'a 5" pipe'], ["Yes", 'a 5" pipe']),
    ],
)
def test_a_tsv_with_two_sound_readings_asks_which(tmp_path: Path, cells: list[str], enclosed: list[str]) -> None:
    path = saved(tmp_path, "a.tsv", "id\ttext\n1\tfirst\n" + "".join(f"1\t{cell}\n" for cell in cells))
    with pytest.raises(InputError, match=r"a\.tsv, line 3: .*quoting='csv' .*quoting='none'"):
        read(path)
    assert read(path, quoting="none").texts == ["first", *cells]
    assert read(path, quoting="csv").texts == ["first", *enclosed]


def test_two_readings_are_noticed_far_into_a_tsv_unless_it_has_shown_that_it_quotes(tmp_path: Path) -> None:
    rest = f"1\t{'x' * 1000}\n" * 6000 + '2\t"Wide load\n3\tpipe of 20"\n'
    with pytest.raises(InputError, match=r"line 6002: .*quoting="):
        read(saved(tmp_path, "a.tsv", f"id\ttext\n{rest}"))
    for proof in ('"a ""b"""', '"a\nb"'):
        assert read(saved(tmp_path, "a.tsv", f"id\ttext\n0\t{proof}\n{rest}")).texts[-1] == "Wide load\n3\tpipe of 20"


def test_a_bare_quote_shows_that_later_quotes_are_text_too(tmp_path: Path) -> None:
    data = 'id\ttext\n0\ta 5" pipe\n' + f"1\t{'x' * 1000}\n" * 6000 + '2\t"Yes"\n'
    assert read(saved(tmp_path, "a.tsv", data)).texts[-1] == '"Yes"'


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("blank", [0, 1])
def test_a_lone_cr_in_a_cell_ends_no_row(tmp_path: Path, end: str, blank: int) -> None:
    result = read(saved(tmp_path, "a.tsv", end.join(["id\ttext", "1\tstart\rend", "2\tnext", *[""] * (1 + blank)])))
    assert (result.texts, result.lines, result.rejects) == (["start\rend", "next"], [2, 3], {})


def test_a_large_file_with_cr_ends_is_no_long_line(tmp_path: Path) -> None:
    texts = [f"{number:09999}\r\n." for number in range(2000)]
    path = saved(tmp_path, "a.csv", "text\r" + "".join(f'"{text}"\r' for text in texts))
    result = read(path, max_record_size=20_000)
    assert (result.texts, result.lines) == (texts, list(range(2, 4002, 2)))


@pytest.mark.slow
def test_regular_rows_are_read_as_csv_reader_reads_them(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    chance, fast, real = random.Random(0), [], csv.read_regular
    cells = ["a", "é b", "", '""', '"a,\tb"', '"a\nb"', '"""q"""', '"\r\n"', " ", "\u3000", "id", "text", "a\rb"] * 6
    cells += ['5"', '"a"b', '"', "\r", "a,b", "\n", "\udcff", ' "a"']

    def outcome(reader, path: Path, **options) -> object:
        monkeypatch.setattr(csv, "read_regular", reader)
        try:
            return replace(read(path, **options), shards=[])
        except InputError as error:
            return str(error)

    for _ in range(1500):
        names = chance.choice([["text"], ["id", "text"], ["text", "id", "x"], ["id", "text", ""]])
        delimiter, end = chance.choice(",\t"), chance.choice(["\n", "\r\n"])
        rows = [names, *(chance.choices(cells, k=len(names)) for _ in range(chance.randrange(1, 5)))]
        data = end.join(map(delimiter.join, rows)) + end * chance.choice([0, 1, 1, 1])
        path = saved(tmp_path, "a.csv", data.encode(errors="surrogateescape"))
        options = {"keep": names[:1], "quoting": chance.choice([None, None, "csv", "none"])}
        options["max_record_size"] = chance.choice([12, 1000, 1000])
        found = outcome(lambda *given: fast.append(real(*given)) or fast[-1], path, **options)
        assert found == outcome(lambda *_: None, path, **options), (data, options)
    assert sum(records is not None for records in fast) > 500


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
        ("content,kind\na,image\nb,text\nc,text\n", "Use text_field='content'. If line 3 is the header, remove"),
    ],
)
def test_an_ambiguous_file_is_an_error(tmp_path: Path, data: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, "a.csv", data))


def test_chats_come_as_json_strings(tmp_path: Path) -> None:
    assert read(saved(tmp_path, "a.csv", "Messages,tools\n[],{}\n"), chat=True).rows == [
        {"messages": "[]", "tools": "{}"}
    ]


@pytest.mark.parametrize("names", ["Instruction,input,Output", "prompt,completion,label", "chosen,rejected,images"])
def test_every_shape_of_chat_has_a_header(tmp_path: Path, names: str) -> None:
    rows = read(saved(tmp_path, "a.csv", f"A title\n{names}\na,,c\n"), chat=True).rows
    assert rows == [dict(zip(names.lower().split(","), ["a", "", "c"], strict=True))]


def test_messages_may_be_in_any_column(tmp_path: Path) -> None:
    assert (
        read(saved(tmp_path, "a.csv", "id,Turns\n1,[]\n"), chat=True, messages_field="Turns").rows[0]["Turns"] == "[]"
    )
