"""The short ways for one small document give what the long way gives. Naming an engine takes the long way."""

import pickle
import random

import pytest

from tests.support import huggingface
from tests.support.chats import CHATML, assistant, user
from tokenmill import Chat, Tokenizer, Trusted
from tokenmill.errors import InputError
from tools.llama_source import vocabulary

WORDS = ("Hi", " there", " ", "\n", "é", "e\u0301", "語", "🦙", "<", "|", ">", "<|", "im_end", "|>", "s>", "</")


@pytest.fixture(
    scope="module",
    params=[
        "qwen2",
        "phi-3",
        "command-r",
        "bert-bge",
        "json-qwen",
        "json-mistral",
        "json-t5",
        "json-bert",
        "nomic-bert-moe",
    ],
)
def tokenizer(request, tmp_path_factory):
    if request.param.startswith("json-"):
        return Tokenizer(huggingface.build(request.param.removeprefix("json-"), tmp_path_factory.mktemp("model")))
    return Tokenizer(vocabulary(request.param))


def texts(tokenizer, chance):
    """Texts with special tokens, whole and in halves."""
    specials = [text.decode() for text in tokenizer._backend.vocabulary.specials]
    while True:
        special = chance.choice(specials)
        cut = chance.randrange(len(special))
        rare = (special, special[:cut], special[cut:])
        yield "".join(chance.choice(rare if chance.random() < 0.2 else WORDS) for _ in range(chance.randrange(4)))


def outcome(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except InputError as error:
        return str(error)


def assert_same(call, document, chance, **options):
    options |= {"add_special": chance.random() < 0.5, "parse_special": chance.random() < 0.2}
    assert outcome(call, document, **options) == outcome(call, document, engine="native", **options), document


@pytest.mark.slow
def test_lists_of_parts(tokenizer):
    chance = random.Random(0)
    made = texts(tokenizer, chance)
    for _ in range(1500):
        assert_same(tokenizer.encode, [chance.choice((str, Trusted))(next(made)) for _ in range(3)], chance)
    # A token that two parts spell together is text, wherever it is cut.
    for special in [text.decode() for text in tokenizer._backend.vocabulary.specials][:20]:
        for cut in range(1, len(special)):
            for kinds in ((str, Trusted), (Trusted, str)):
                assert_same(tokenizer.encode, [kinds[0](special[:cut]), kinds[1](special[cut:])], chance)


@pytest.mark.slow
def test_chats(tokenizer):
    chance = random.Random(0)
    made = texts(tokenizer, chance)
    for template in (CHATML, "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"):
        for _ in range(150):
            chat = Chat([user(next(made)), assistant(next(made))], continue_final_message=chance.random() < 0.3)
            assert_same(tokenizer.encode, chat, chance, chat_template=template)


@pytest.mark.slow
def test_offsets(tokenizer):
    chance = random.Random(0)
    made = texts(tokenizer, chance)
    for _ in range(500):
        assert_same(tokenizer.offsets, next(made) + next(made), chance)
        assert_same(tokenizer.offsets, " ".join(chance.choices(("the", "cat", "1", "é,", "語", ""), k=4)), chance)


@pytest.mark.slow
def test_a_batch_of_one(tokenizer):
    def seen(tokens):
        tokens = pickle.loads(pickle.dumps(tokens))
        return repr(tokens), tokens[0].dtype, tokens.ids(0), tokens.pieces(-1), tokens.mask(0), tokens.warning

    tokenizer.encode("The first call takes the long way.")
    for text in ("", "Hi 🦙"):
        assert seen(tokenizer.encode_batch([text])) == seen(tokenizer.encode_batch([text], engine="native"))
