"""What only the core's own interface can reach: malformed batches, a full word cache, and JSONL."""

import json
import random
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.reference import reference, shipped_model
from tokenmill import gguf
from tokenmill_worker import _core
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.engines.native import NativeEngine
from tools.llama_source import vocabulary


def new_engine(name: str, instructions: str = "") -> NativeEngine:
    model = shipped_model(name)
    return NativeEngine(model.model.keys, model.vocabulary, instructions=instructions)


def encode(engine: NativeEngine, texts: list[bytes]) -> list[list[int]]:
    tokens = engine.encode(TextBatch.of(texts), add_special=False, parse_special=False)
    return [tokens.document(index).tolist() for index in range(len(texts))]


def numbers(values: Any) -> Any:
    return np.array(values, np.uint64)


@pytest.mark.parametrize(
    "batch",
    [
        TextBatch(b"abc", numbers([])),
        TextBatch(b"abc", numbers([0, 4])),
        TextBatch(b"abc", numbers([2, 1])),
        TextBatch(b"abc", numbers([0, 3]), literals=numbers([[1, 0, 5]])),
        TextBatch(b"abc", numbers([0, 3]), literals=numbers([[0, 4, 5]])),
        TextBatch(b"abc", numbers([0, 3]), literals=numbers([[0, 2, 5], [0, 1, 5]])),
        TextBatch(b"abc", numbers([0, 3]), literals=numbers([[0, 1, 50257]])),
        TextBatch(b"abc", numbers([0, 3]), trusted=numbers([[1, 3], [0, 1]])),
    ],
)
def test_a_malformed_batch_is_refused(batch: TextBatch) -> None:
    with pytest.raises(ValueError, match="must"):
        new_engine("gpt-2").encode(batch, add_special=False, parse_special=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_ids_stay_right_while_the_word_cache_overflows(name: str) -> None:
    """Millions of new words evict every entry and wrap the ring, while the same probes keep coming back."""
    chance = np.random.default_rng(0)

    def random_words(count: int, longest: int) -> bytes:
        text = chance.integers(ord("a"), ord("z") + 1, count * longest // 2, np.uint8)
        text[chance.integers(0, len(text), count)] = ord(" ")
        return text.tobytes()

    probes = [random_words(100, longest) for longest in (8, 30, 120)]
    expected = reference(name).many(probes)
    engine = new_engine(name)
    for turn in range(40):
        filler = TextBatch.of([random_words(60_000, 24)])
        engine.encode(filler, add_special=False, parse_special=False)
        # The growing gaps let the probes' records reach every age.
        if turn in (0, 1, 3, 7, 15, 39):
            assert encode(engine, probes) == expected


@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm", "bert-bge"])
def test_new_words_that_come_again_in_one_batch_keep_their_own_ids(name: str) -> None:
    """The longest have equal keys, since a key holds only a word's size and the hash of its start."""
    words = [" " + "qzxj" * count + end for count in (1, 3, 10, 200) for end in ("ing", "qqq", "the")]
    texts = ["".join(random.Random(seed).choices(words, k=30)).encode() for seed in range(3)]
    assert encode(new_engine(name), texts) == reference(name).many(texts)


@pytest.mark.parametrize("instructions", _core.instruction_sets())
def test_a_text_of_nothing_but_new_words_with_more_ids_than_there_was_room_for(instructions: str) -> None:
    chance = random.Random(0)
    words = [" " + "".join(chr(chance.randrange(0x1700, 0x1800)) for _ in range(size)) for size in (1, 4, 9) * 3000]
    texts = ["".join(words).encode(), "".join(reversed(words)).encode()]
    expected = reference("gpt-2").many(texts)
    assert len(expected[0]) > 0.9 * len(texts[0])
    assert encode(new_engine("gpt-2", instructions), texts) == expected


@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm"])
def test_long_words_merge_alike_across_window_seams(name: str) -> None:
    chance = random.Random(0)
    alphabets = ["a", "ab", "abcdefgh", "-=", " ", "\n ", "аео", "のにはを語", "ᄀ가"]
    words = ["".join(chance.choices(letters, k=size)).encode() for letters in alphabets for size in (65, 257, 1500)]
    assert encode(new_engine(name), words) == reference(name).many(words)


@pytest.mark.parametrize("instructions", _core.instruction_sets())
@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm", "bert-bge"])
def test_words_of_every_size_at_every_place_in_a_vector(name: str, instructions: str) -> None:
    """The first time they are new, and later they come from the cache."""
    chance = random.Random(0)
    words = [" " + "".join(chance.choices("eqxzj", k=size)) for size in range(1, 21) for _ in range(3)]
    words += [" the", ",", " 語彙の大きさを数える", "\0"] * 50
    texts = ["".join(chance.choices(words, k=count)).encode() for count in [*range(70), 5000, *range(120, 200)]]
    engine, expected = new_engine(name, instructions), reference(name).many(texts)
    assert [encode(engine, texts) == expected for _ in range(3)] == [True] * 3


@pytest.mark.parametrize("instructions", _core.instruction_sets())
def test_a_special_token_is_found_at_every_place_in_a_vector(instructions: str) -> None:
    """Each document's last byte and the next one's first spell the token's opening."""
    texts = [
        b"|" + b"a" * before + b"<|endoftext|>" + b"b" * after + b"<" for before in range(140) for after in (0, 60)
    ]
    texts += [text[:-1] for text in texts] + [text[:-2] for text in texts]
    tokens = new_engine("gpt-2", instructions).encode(TextBatch.of(texts), add_special=False, parse_special=True)
    found = [tokens.document(index).tolist().count(50256) for index in range(len(texts))]
    assert found == [text.count(b"<|endoftext|>") for text in texts]


@pytest.mark.parametrize("instructions", _core.instruction_sets())
def test_a_special_token_of_one_byte_is_found_before_any_byte(instructions: str, tmp_path: Path) -> None:
    gguf.write_vocabulary(gguf.read_metadata(vocabulary("gpt-2")), tmp_path / "bell.gguf", add_tokens=["\a"])
    model = ModelTokenizer(str(tmp_path / "bell.gguf"))
    engine = NativeEngine(model.model.keys, model.vocabulary, instructions=instructions)
    texts = [b"\a" + bytes([byte]) + b"x" * 70 for byte in range(256)]
    assert {ids[0] for ids in encode(engine, texts)} == {50257}


_VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(st.characters(), max_size=80),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["text", "id"]), inner),
    max_leaves=5,
)
_ROWS = st.builds(
    json.dumps, st.fixed_dictionaries({"id": _VALUES, "text": st.text()}) | _VALUES, ensure_ascii=st.booleans()
)


@given(st.lists(_ROWS | st.sampled_from(["", " \r", '{"text": "a", "text": "b"}', '{"text": "a"} x']), max_size=6))
def test_json_lines_give_pythons_text_or_are_left_to_it(rows: list[str]) -> None:
    data = "".join(f"{row}\n" for row in rows).encode(errors="surrogatepass")
    texts, offsets, lines, doubtful, count = _core.JsonLines(["text"]).parse(data, len(data))
    assert count == len(rows)
    for index, line in enumerate(lines.tolist()):
        assert TextBatch(texts, offsets).text(index).decode() == json.loads(rows[line])["text"]
    for line, begin, end in doubtful.tolist():
        assert data[begin:end].decode(errors="surrogatepass") == rows[line]
    assert sorted([*lines.tolist(), *doubtful[:, 0].tolist()]) == [line for line, row in enumerate(rows) if row.strip()]


def test_damaged_json_lines_never_give_another_text_than_pythons() -> None:
    chance = random.Random(0)
    pieces = [
        "\\",
        "\\\\",
        '\\"',
        "\\n",
        "\\u00e9",
        "\\u8a9e",
        "\\ud83e\\udd99",
        "\\ud83e",
        "\\u12",
        "é",
        "a",
        "x" * 29,
    ]
    parser, sure = _core.JsonLines(["text"]), 0
    for _ in range(20_000):
        text = "".join(chance.choices(pieces, [1, 30, 30, 30, 30, 30, 30, 1, 1, 30, 30, 30], k=chance.randrange(20)))
        line = f'{{"id": [1.5, true, null, {{"k": "v"}}], "text": "{text}" , "n": -7}}'
        at = chance.randrange(2 * len(line))
        line = line[:at] + chance.choice(["", *'"\\,:{}[]0x ']) + line[at + 1 :]
        texts, _, lines, _, _ = parser.parse(line.encode(), len(line.encode()))
        if len(lines):
            assert bytes(texts).decode() == json.loads(line)["text"], line
            sure += 1
    assert 2000 < sure < 18_000


@pytest.mark.parametrize("instructions", _core.instruction_sets())
def test_escapes_at_every_place_in_a_vector(instructions: str) -> None:
    chance = random.Random(0)
    middles = ["\\" * count + last for count in (0, 1, 2, 3, 32, 33) for last in '"\n\t\r\b\fné🦙\0']
    texts = ["x" * at + middle + chance.choice(["", "\t", *middles]) for at in range(130) for middle in middles]
    parser = _core.JsonLines(["text"], instructions)
    for ascii_only in (False, True):
        data = "\n".join(json.dumps({"text": text}, ensure_ascii=ascii_only) for text in texts).encode()
        batch = TextBatch(*parser.parse(data, len(data))[:2])
        assert [batch.text(index).decode() for index in range(len(batch))] == texts
    letters = ["é", "u12", *(chr(code) for code in range(32, 127) if chr(code) not in '"\\/bfnrt')]
    bad = "\n".join(f'{{"text": "{"x" * at}\\{letter}"}}' for at in range(130) for letter in letters).encode()
    assert len(parser.parse(bad, len(bad))[3]) == len(letters) * 130
    assert bytes(parser.parse(rb'{"text": "a\/b"}', 16)[0]) == b"a/b"


def test_ordinary_json_lines_need_no_python() -> None:
    data = b'{"id": 1, "meta": {"text": "caf\\u00e9\\n\\ud83e\\udd99"}}\r\n\n{"meta": {"text": ""}}'
    texts, offsets, lines, doubtful, _ = _core.JsonLines(["meta", "text"]).parse(data, len(data))
    assert (bytes(texts).decode(), offsets.tolist(), lines.tolist(), len(doubtful)) == (
        "café\n🦙",
        [0, 10, 10],
        [0, 2],
        0,
    )
