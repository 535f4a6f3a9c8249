import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.inputs import read, saved
from tokenmill.errors import InputError
from tokenmill_worker.readers.formats import json as json_format

# The core reads the first way, and Python the second.
both_paths = pytest.mark.parametrize("keep", [[], ["text"]])


@both_paths
@pytest.mark.parametrize(
    ("data", "lines"),
    [
        ('\ufeff{"text": "a"}\n{"text": "b"}\n', [1, 2]),
        ('{"text": "a"}\r\n{"text": "b"}\r\n', [1, 2]),
        ('\n{"text": "a"}\n \t\r\n\n  {"text": "b"}  \n\n', [2, 5]),
        ('{"text": "a"}\n{"text": "b"}', [1, 2]),
        ('{"text": "a", "score": NaN}\n{"x": -Infinity, "y": 1e999, "text": "b"}\n', [1, 2]),
        ('{"text": "a", "id": 123456789012345678901234567890}\n\ufeff{"text": "b"}\n', [1, 2]),
        ('{"text": "z", "text": "a"}\n{"t\\u0065xt": "\\u0062"}\n', [1, 2]),
    ],
)
def test_files_as_people_save_them(tmp_path: Path, data: str, lines: list[int], keep: list[str]) -> None:
    path = saved(tmp_path, "Été 1.JSONL", data)
    for shard_size in (1, 2, 3, 7, 15, 1000):
        result = read(path, keep=keep, shard_size=shard_size)
        assert (result.texts, result.lines, result.rejects) == (["a", "b"], lines, {})


@both_paths
def test_only_a_newline_ends_a_line(tmp_path: Path, keep: list[str]) -> None:
    text = "a\u2028b\x85c\fd\te"
    assert read(saved(tmp_path, "a.jsonl", f'{{"text": "{text}"}}\n'), keep=keep).texts == [text]


def test_lone_surrogates_are_replaced_and_counted(tmp_path: Path) -> None:
    path = saved(tmp_path, "a.jsonl", '{"text": "x"}\n{"text": "\\ud83d a \\ud83d\\ude00", "other": ["\\udc00"]}\n')
    result, chats = read(path), read(path, chat=True)
    assert (result.texts, result.replaced) == (["x", "\ufffd a 😀"], 1)
    assert (chats.rows[1], chats.replaced) == ({"text": "\ufffd a 😀", "other": ["\ufffd"]}, 2)


@both_paths
@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"text": "cut', r'not valid JSON (unterminated string at character 10, near "{\"text\": \"cut")'),
        (b'{"text": "a"} {"text": "b"}', "not valid JSON (extra data"),
        (b'{"text": null}', 'the field "text" is null, not a string'),
        (b'{"text": 7}', "is a number, not a string"),
        (b'["text"]', "the record is a list"),
        (b'{"messages": []}', "Use --chat."),
        (b'{"Text": "a", "url": "longer"}', "Use --text-field Text."),
        (b'{"doc": {"body": "a"}}', "Use --text-field doc.body."),
        (b'{"$(x)\\u001b": "a"}', 'found "$(x)\\u001b"). Name the one'),
        (b'{"text": "caf\xe9"}', "--encoding"),
        (b"{", "name it .json"),
        (b'{"text": "a", "x": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested too deeply"),
    ],
    ids=lambda value: repr(value[:25]),
)
def test_a_bad_line_is_rejected_alone(tmp_path: Path, line: bytes, reason: str, keep: list[str]) -> None:
    result = read(saved(tmp_path, "a.jsonl", b'{"text": "a"}\n' + line + b'\n{"text": "b"}\n'), keep=keep)
    assert (result.texts, result.lines, list(result.rejects)) == (["a", "b"], [1, 3], [2])
    assert reason in result.rejects[2]


@pytest.mark.parametrize("options", [{"chat": True}, {"keep": ["x"]}])
def test_nesting_near_the_limit_keeps_rows_and_lines_together(tmp_path: Path, options: dict) -> None:
    depths = range(300, 1100, 3)
    lines = [f'{{"text": "{n}", "y": NaN, "x": {"[" * depth}{"]" * depth}}}' for n, depth in enumerate(depths, 1)]
    result = read(saved(tmp_path, "a.jsonl", "\n".join(lines)), **options)
    assert (result.texts or [row["text"] for row in result.rows]) == list(map(str, result.lines)) != []
    assert sorted([*result.lines, *result.rejects]) == list(range(1, len(lines) + 1))


@given(sizes=st.lists(st.integers(0, 60), max_size=12), shard_size=st.integers(1, 150), limit=st.integers(12, 70))
def test_cuts_and_limits_lose_and_repeat_nothing(
    tmp_path_factory: pytest.TempPathFactory, sizes: list[int], shard_size: int, limit: int
) -> None:
    lines = [json.dumps({"text": "x" * size}) if size else "" for size in sizes]
    path = saved(tmp_path_factory.getbasetemp(), "cuts.jsonl", "\n".join(lines))
    result = read(path, shard_size=shard_size, max_record_size=limit)
    assert result.lines == [number for number, line in enumerate(lines, 1) if 0 < len(line) <= limit]
    assert result.texts == ["x" * sizes[number - 1] for number in result.lines]
    assert list(result.rejects) == [number for number, line in enumerate(lines, 1) if len(line) > limit]


@given(texts=st.lists(st.text('a"\\[]{},\n', max_size=8), max_size=5), chunk=st.integers(1, 9), indent=st.booleans())
def test_an_array_may_be_cut_into_chunks_anywhere(
    tmp_path_factory: pytest.TempPathFactory, texts: list[str], chunk: int, indent: bool
) -> None:
    data = json.dumps([{"text": text, "more": [{}, [text]]} for text in texts], indent=indent or None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_format, "_CHUNK_SIZE", chunk)
        result = read(saved(tmp_path_factory.getbasetemp(), "chunks.json", data))
    assert (result.texts, result.rejects) == (texts, {})


@given(
    texts=st.lists(st.text('a"\\{},\n', max_size=6) | st.sampled_from(['},{"', "},{", "}, {", None]), max_size=12),
    nested=st.integers(0, 20),
    layout=st.sampled_from([{}, {"indent": 1}, {"separators": ",:"}]),
    size=st.integers(1, 200),
)
def test_a_wrong_guess_at_where_records_end_changes_nothing(
    tmp_path_factory: pytest.TempPathFactory, texts: list[str | None], nested: int, layout: dict, size: int
) -> None:
    rows = [{"text": text, "more": [{"text": "x"}] * 3 * (index == nested)} for index, text in enumerate(texts)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_format, "BATCH_SIZE", size)
        result = read(saved(tmp_path_factory.getbasetemp(), "guess.json", "\n " + json.dumps(rows, **layout)))
    assert result.texts == [text for text in texts if text is not None]
    assert list(result.rejects) == [number for number, text in enumerate(texts, 1) if text is None]


def test_a_broken_string_far_into_an_array_names_its_line(tmp_path: Path) -> None:
    records = ['{"text": "%s"}' % ("a" * 1000)] * 3000
    records[2500] = '{"text": "a\nb"}'
    with pytest.raises(InputError, match="line 2502: a string has no closing quote"):
        read(saved(tmp_path, "a.json", "[\n" + ",\n".join(records) + "]"))


def test_an_array_names_a_bad_record_by_its_number(tmp_path: Path) -> None:
    result = read(saved(tmp_path, "a.json", '\ufeff\r\n[{"text": "a", "x": NaN},\r\n 5, {"text": "b"},\r\n]\r\n'))
    assert result.texts == ["a", "b"]
    assert result.rejects == {2: "in record 2 of the file, the record is a number, not an object with fields."}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('[{"text": "a"}]\n[{"text": "b"}]', "more follows the JSON array's end"),
        ('[\n{"text": "a},\n{"text": "b}]', "line 2: a string has no closing quote"),
        ('[{"text": "a"}, {"text": "b"}', "cut short"),
    ],
)
def test_an_array_with_no_clear_structure_is_an_error(tmp_path: Path, data: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, "a.json", data))


def test_kept_values_keep_their_type_where_they_share_one(tmp_path: Path) -> None:
    saved(tmp_path, "a.jsonl", '{"text": "", "n": 1, "mixed": 1, "rare": null, "tags": ["é"], "big": 1}\n{"text": ""}')
    saved(
        tmp_path, "b.jsonl", f'{{"text": "", "n": 2.5, "mixed": "x", "rare": true, "tags": {{}}, "big": {2**70 + 1}}}'
    )
    kept = read(tmp_path, keep=["n", "mixed", "rare", "tags", "big"]).kept
    assert kept[0] == {"n": 1.0, "mixed": "1", "rare": None, "tags": '["é"]', "big": "1"}
    assert set(kept[1].values()) == {None}
    assert kept[2] == {"n": 2.5, "mixed": "x", "rare": True, "tags": "{}", "big": str(2**70 + 1)}


def test_bare_carriage_returns_are_named(tmp_path: Path) -> None:
    result = read(saved(tmp_path, "a.jsonl", '{"text": "a"}\r{"text": "b"}\r'))
    assert not result.texts and "bare carriage return" in result.rejects[1]
