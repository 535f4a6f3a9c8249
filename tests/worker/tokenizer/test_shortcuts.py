"""The short ways for one small document give what the long way gives. Naming an engine takes the long way."""

import pickle
import random

import pytest

from tests.support import huggingface
from tests.support.chats import CHATML, assistant, user
from tokenmill import Chat, Tokenizer, Trusted
from tokenmill.errors import InputError, UsageError
from tokenmill_worker.tokenizer.chat.renderer import Renderer
from tools.llama_source import llama_source, vocabulary

WORDS = ("Hi", " there", " ", "\n", "é", "e\u0301", "語", "🦙", "<", "|", ">", "<|", "im_end", "|>", "s>", "</")
# It looks into its texts, and prints some of them twice or as JSON.
BRANCHING = (
    "{% for m in messages %}<|im_start|>{% if 'é' in m.content %}{{ m | tojson }}{% elif m.content == 'x' %}"
    "{{ m.content }}<|im_end|>{% endif %}{{ m.content | trim }}<|im_end|>{% endfor %}"
)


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
        "json-flan",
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
def test_offsets_at_runs_of_spaces_and_of_unknown_characters(tokenizer):
    chance = random.Random(0)
    usual = ("the", "cat", "a", "1", ",", "é", " ", " ", "  ", "\n", "\t", "{", "}", "語", "🦙", "-----", "\u00a0")
    rare = ("\r\n", "\r", "\u0301", "ﬁ", "Ａ", "\x01", "\0", "\u200b", "\ufffd", "▁", "<unk>", "</s>", "ि", "\u1161")
    for _ in range(600):
        words = (chance.choice(rare if chance.random() < 0.05 else usual) for _ in range(chance.randrange(1, 9)))
        assert_same(tokenizer.offsets, "".join(words), chance)


@pytest.mark.parametrize("name", ["t5", "flan"])
def test_unigram_places_a_long_text_the_short_way(name, tmp_path):
    tokenizer = Tokenizer(huggingface.build(name, tmp_path))
    text = " The cat 🦙🦙\n\n  -------------------------\tsat. " * 100
    spans = tokenizer._backend._shortcuts.offsets(text, True, False)
    assert spans == tokenizer.offsets(text, engine="tokenizers")


@pytest.mark.slow
@pytest.mark.parametrize("path", ["Qwen-Qwen3-0.6B", "meta-llama-Llama-3.1-8B-Instruct", "google-gemma-2-2b-it", None])
def test_simple_chats_are_rendered_as_any_other(path, monkeypatch):
    template = (llama_source() / "models" / "templates" / f"{path}.jinja").read_text() if path else BRANCHING
    tokenizer, chance = Tokenizer(vocabulary("qwen2")), random.Random(0)
    words = (*WORDS, "Hi", "<think>", "</think>", "<|im_end|>", "<tool_response>", "^@1@^", '"', "\ud800", "x")
    chats = []
    for _ in range(300):
        roles = ["system", "user", "assistant", "user"][chance.randrange(2) : chance.randrange(2, 5)]
        turns = [{"content": "".join(chance.choices(words, k=chance.randrange(1, 5))), "role": role} for role in roles]
        chats.append(Chat(turns, add_generation_prompt=chance.random() < 0.5))

    def outcomes():
        calls = (tokenizer.render, tokenizer.encode)
        return [outcome(call, chat, chat_template=template) for chat in chats for call in calls]

    found, render_simple = [], Renderer.render_simple
    monkeypatch.setattr(Renderer, "render_simple", lambda *given: found.append(render_simple(*given)) or found[-1])
    short = outcomes()
    assert sum(map(bool, found)) > 100
    monkeypatch.setattr(Renderer, "render_simple", lambda *_: None)
    assert short == outcomes()


def test_a_tokenizer_pickles_alike_after_any_use():
    tokenizer = Tokenizer(vocabulary("llama-spm"))
    before = pickle.dumps(tokenizer)
    assert tokenizer.token_id(tokenizer.piece(1)) == 1
    assert pickle.dumps(tokenizer) == before
    assert pickle.loads(before).piece(1) == b"<s>"
    with pytest.raises(UsageError, match="not a bool"):
        tokenizer.piece(True)


@pytest.mark.slow
def test_a_batch_of_one(tokenizer):
    def seen(tokens):
        tokens = pickle.loads(pickle.dumps(tokens))
        return repr(tokens), tokens[0].dtype, tokens.ids(0), tokens.pieces(-1), tokens.mask(0), tokens.warning

    tokenizer.encode("The first call takes the long way.")
    for text in ("", "Hi 🦙"):
        assert seen(tokenizer.encode_batch([text])) == seen(tokenizer.encode_batch([text], engine="native"))
