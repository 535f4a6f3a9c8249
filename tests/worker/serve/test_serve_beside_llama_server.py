"""The same requests to llama-server and to tokenmill, with SmolLM2."""

import json
import random
from collections.abc import Callable, Iterator
from itertools import product

import httpx
import pytest

from tests.support.llama_server import llama_server
from tests.support.models import smollm2
from tests.support.serve import Server
from tests.support.texts import hard_texts
from tokenmill import read_metadata
from tokenmill.gguf import write_vocabulary
from tokenmill_worker.tokenizer import ModelTokenizer

pytestmark = pytest.mark.extended

Ask = Callable[[str, dict], tuple[httpx.Response, httpx.Response]]
SIZE = 49152
CONTENTS = [
    *("", "Hello world", " two  spaces\n\n", "<|im_start|>user\nHi<|im_end|>", "東京 🦙 \0 é"),
    *([], [""], [5, 6], ["Hel", "lo"], ["Hello", 5, "<|im_end|>", 2, " world"], [5, "Hello"], ["", "", "a"]),
]
FLAGS = [
    {},
    *({"add_special": a, "parse_special": p, "with_pieces": w} for a, p, w in product([False, True], repeat=3)),
]
FLAGS += [dict.fromkeys(["add_special", "parse_special", "with_pieces"], odd) for odd in (None, 0, 1, "true", [])]


@pytest.fixture(scope="module", params=["as converted", "adding BOS and EOS"])
def ask(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Ask]:
    folder, model, flags = tmp_path_factory.mktemp("served"), smollm2(), []
    if request.param != "as converted":
        changes = {"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.add_eos_token": True}
        flags = ["--override-kv", ",".join(f"{key}=bool:true" for key in changes)]
        write_vocabulary(read_metadata(model), model := folder / "adding.gguf", changes=changes)
    with llama_server(smollm2(), *flags) as theirs, Server("--model", model, cwd=folder) as ours:
        # With no content type, as in llama-server's own examples.
        yield lambda path, body: tuple(http.post(path, content=json.dumps(body)) for http in (theirs, ours.http))


def agreed(ask: Ask, path: str, body: dict) -> dict:
    theirs, ours = ask(path, body)
    assert (ours.status_code, ours.json()) == (200, theirs.json()), body
    return ours.json()


def test_every_option_with_texts_and_mixed_arrays(ask: Ask) -> None:
    for content, flags in product(CONTENTS, FLAGS):
        expected = agreed(ask, "/tokenize", {"content": content, **flags})
        assert ask("/tokenize", {"prompt": content, **flags})[1].json() == expected


def test_missing_and_unknown_fields(ask: Ask) -> None:
    for path, body in product(["/tokenize", "/detokenize"], [{}, {"add_special": True}, {"tokens": [], "other": 1}]):
        agreed(ask, path, body)
    agreed(ask, "/tokenize", {"content": "Hello", "model": "gpt-4"})


def test_hard_texts(ask: Ask) -> None:
    for text in hard_texts(ModelTokenizer(str(smollm2())).vocabulary, 300, valid=True):
        agreed(ask, "/tokenize", {"content": text.decode(), "add_special": True, "with_pieces": True})


def test_the_piece_of_every_token(ask: Ask) -> None:
    tokens = agreed(ask, "/tokenize", {"content": list(range(SIZE)), "with_pieces": True})["tokens"]
    broken = [token["id"] for token in tokens if isinstance(token["piece"], list)]
    assert broken
    agreed(ask, "/detokenize", {"tokens": list(range(SIZE))})
    chance = random.Random(0)
    for _ in range(500):
        agreed(ask, "/detokenize", {"tokens": chance.choices([*broken, *range(0, SIZE, 500)], k=chance.randrange(8))})


def test_both_refuse_the_same_mistakes_in_the_same_form(ask: Ask) -> None:
    wrong = [("/tokenize", {"content": content}) for content in (None, 5, [["a"]], {"a": 1})]
    for path, body in (*wrong, ("/detokenize", {"tokens": "a"}), ("/detokenize", {"tokens": [SIZE]})):
        theirs, ours = ask(path, body)
        assert theirs.is_error and ours.status_code == 400
        assert ours.json()["error"].keys() == theirs.json()["error"].keys()
