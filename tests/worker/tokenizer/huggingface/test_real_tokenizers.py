"""The files of well-known models give the ids, text and offsets of `tokenizers`, and the chats of transformers.

`make test-extended` runs this file under both versions of `tokenizers`.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pytest

from bench.corpora import corpus
from tests.support.chats import TOOLS, assistant, call, result, user
from tests.support.huggingface import Oracle
from tests.support.real_tokenizers import REAL, real_tokenizer
from tests.support.texts import hard_texts, tied_words
from tokenmill import Chat
from tokenmill_worker.tokenizer import ModelTokenizer

EXTENDED = pytest.mark.extended
USUAL = ("deepseek_v3", "gemma3", "modernbert", "flan_t5")
NOT_BPE = ("flan_t5", "mpnet")
TEXTS = (
    "def f(x):\n    if x:\n\t\treturn  [1,   2]\n\n\n        # done  ",
    "  Größe  déjà vu, cafe\u0301 Tiếng Việt ﬁn --------- 你好，世界。 नमस्ते 🦙 \r\n He's 12345.",
)


class Real(NamedTuple):
    name: str
    folder: Path
    tokenizer: ModelTokenizer
    oracle: Oracle
    added: list[str]


def every_model(test: Callable[..., None]) -> Callable[..., None]:
    return EXTENDED(pytest.mark.parametrize("real", REAL, indirect=True)(test))


def usual_models_too(test: Callable[..., None]) -> Callable[..., None]:
    """A few run in the usual suite as well, which has the other version of the library."""
    usual = [pytest.param(name, marks=pytest.mark.slow, id=f"{name}-usual") for name in USUAL]
    return pytest.mark.parametrize(
        "real", [*(pytest.param(name, marks=EXTENDED) for name in REAL), *usual], indirect=True
    )(test)


@pytest.fixture(scope="module")
def real(request: pytest.FixtureRequest) -> Real:
    folder = real_tokenizer(request.param)
    added = [token["content"] for token in json.loads((folder / "tokenizer.json").read_bytes())["added_tokens"]]
    return Real(request.param, folder, ModelTokenizer(folder), Oracle(folder), added)


def sample(step: int, size: int) -> Iterator[str]:
    for kind in ("prose", "code", "mixed", "posts"):
        with open(corpus(kind), "rb") as lines:
            yield from (json.loads(line)["text"][:size] for line in islice(lines, 0, 400 * step, step))


def assert_exact(real: Real, texts: list[str], tokenizer: ModelTokenizer | None = None) -> None:
    tokenizer = tokenizer or real.tokenizer
    tokens = tokenizer.encode_batch(texts, parse_special=True)
    for index, text in enumerate(texts):
        ids = tokens.ids(index)
        assert ids == real.oracle.encode(text, parse_special=True).ids, text
        # Llama 2 puts a space after each special token, which the library leaves in.
        if real.name not in (*NOT_BPE, "llama2"):
            assert tokenizer.decode(ids) == real.oracle.decode(ids), text


@usual_models_too
def test_the_core_passes_certification(real: Real) -> None:
    assert real.tokenizer.fallback_reason is None
    assert real.tokenizer.model.library_decoder is None


@pytest.mark.slow
def test_a_control_token_that_is_found_in_normalized_text() -> None:
    folder = real_tokenizer("mpnet")
    tokenizer, oracle = ModelTokenizer(folder), Oracle(folder)
    assert tokenizer.fallback_reason is None
    for text in ("a <UNK> b", "a \u226e\u00fcnk> b", "<u\x00nk>", "a <unk> b"):
        for parse_special in (False, True):
            assert (
                tokenizer.encode(text, parse_special=parse_special)
                == oracle.encode(text, parse_special=parse_special).ids
            )


@usual_models_too
def test_every_added_token(real: Real) -> None:
    assert_exact(real, [layout.format(text) for text in real.added for layout in ("{}", "a{}b", "a {0}{0}  b")])


@usual_models_too
def test_hard_texts(real: Real) -> None:
    texts = [*TEXTS, *(text.decode() for text in hard_texts(real.tokenizer.vocabulary, 500, valid=True))]
    assert_exact(real, texts)
    if real.name not in NOT_BPE:
        assert real.tokenizer.decode(real.tokenizer.encode(TEXTS[0], add_special=False)) == TEXTS[0]
        plain = real.tokenizer.encode_batch(texts)
        assert [ids.tolist() for ids in plain] == [real.oracle.encode(text).ids for text in texts]


@every_model
def test_corpora(real: Real) -> None:
    assert_exact(real, list(sample(20, 5000)))


@every_model
def test_fresh_caches_agree(real: Real, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    for attempt in range(2):
        monkeypatch.setenv("TOKENMILL_CACHE", str(tmp_path / str(attempt)))
        fresh = ModelTokenizer(real.folder)
        assert (fresh.vocabulary, fresh.fallback_reason) == (real.tokenizer.vocabulary, real.tokenizer.fallback_reason)
        assert_exact(real, [*TEXTS, *real.added], fresh)


@every_model
def test_offsets(real: Real) -> None:
    if not real.oracle.is_old:
        pytest.skip("tokenizers 1 has no offsets")
    oracle = Oracle(real.folder, post_processor=None)
    # This is what places the library's tokens under version 1.
    aligner = real.tokenizer.reference.aligner
    for text in (
        *TEXTS,
        *(f"a {added}  b{added}c" for added in real.added[:: 1 + len(real.added) // 200]),
        *sample(80, 1000),
    ):
        expected = oracle.encode(text, parse_special=True)
        # The library's own offsets slip when SentencePiece's rules delete the first character.
        if text[:1].isprintable():
            assert real.tokenizer.offsets(text, add_special=False, parse_special=True) == expected.offsets, text
            assert aligner.align(text, expected.ids, parse_special=True) == expected.offsets, text


@pytest.mark.slow
def test_the_core_settles_equally_good_cuts_as_the_library_does() -> None:
    """A row of one sign has several, and the last bits of the scores decide."""
    folder = real_tokenizer("flan_t5")
    tokenizer, oracle = ModelTokenizer(folder), Oracle(folder)
    texts = [*tied_words(), " ".join(tied_words())]
    tokens = tokenizer.engine().encode_texts(texts, add_special=True, parse_special=False)
    assert not tokens.by_library
    assert [tokens.document(at).tolist() for at in range(len(texts))] == [oracle.encode(text).ids for text in texts]


@pytest.mark.slow
def test_offsets_at_runs_of_white_space() -> None:
    text = "  a \n\n b   cat  "
    offsets = ModelTokenizer(real_tokenizer("flan_t5")).offsets(text, add_special=False)
    assert offsets == [(1, 2), (2, 3), (6, 7), (7, 8), (10, 14), (15, 16)]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["auto", "tokenizers"])
def test_offsets_at_line_ends_and_joiners(engine: str) -> None:
    """As tokenizers 0.23 gives them."""
    offsets = partial(ModelTokenizer(real_tokenizer("flan_t5")).offsets, add_special=False, engine=engine)
    assert offsets("the\r\ncat\r\n\r\n") == [(0, 3), (3, 8), (10, 11)]
    assert offsets("the \u200ccat") == [(0, 3), (4, 8)]


@every_model
def test_tokens_and_chats_are_those_of_transformers(real: Real) -> None:
    transformers = pytest.importorskip("transformers")
    # `AutoTokenizer` would rebuild some of them from their class.
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(real.folder)
    assert {
        text.decode(): token for text, token in real.tokenizer.vocabulary.specials.items()
    } == theirs.get_added_vocab()
    assert real.tokenizer.model.named_tokens() == theirs.special_tokens_map
    assert real.tokenizer.vocabulary.pad == theirs.pad_token_id
    assert bool(real.tokenizer.chat_templates) == bool(theirs.chat_template)
    turns = [user("What is  12 × 34?"), assistant("408.\n\n    Or so."), user("And 東京?")]
    chats = [
        Chat(turns[:2]),
        *(Chat([turns[0], assistant(start)], continue_final_message=True) for start in ("It is", "It is \n", "")),
        Chat([{"role": "system", "content": "Be brief."}, *turns], add_generation_prompt=True),
        *[
            Chat(
                [turns[0], assistant("", tool_calls=[call({"city": "Oslo"})]), result("Rain."), assistant("Wet.")],
                TOOLS,
            )
        ]
        * (real.name in ("qwen3", "llama3_1", "tekken")),
    ]
    for chat in chats if theirs.chat_template else ():
        options = {"tools": chat.tools, "add_generation_prompt": chat.add_generation_prompt}
        options["continue_final_message"] = chat.continue_final_message
        text = theirs.apply_chat_template(chat.messages, tokenize=False, **options)
        assert real.tokenizer.render(chat) == text
        assert real.tokenizer.encode(chat, add_special=False) == theirs.encode(text, add_special_tokens=False), text
