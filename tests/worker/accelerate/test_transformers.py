"""An accelerated transformers tokenizer gives what the original gives, under the calls that programs make."""

import copy
import json
import pickle
import random
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from tests.support import huggingface
from tests.support.chats import assistant, user
from tests.support.real_tokenizers import real_tokenizer
from tests.support.texts import tied_words
from tests.support.trainers import sft_trainer
from tokenmill import Chat, Tokenizer, accelerate

pytestmark = pytest.mark.extended

WORDS = (
    "Hello",
    " world",
    " Größe",
    "cafe\u0301",
    "  ",
    "\n",
    " 你好",
    " 🦙",
    " 12345",
    ".",
    " the",
    "</s>",
    "<|im_end|>",
)
MESSAGES = [user("What is 12 × 34?"), assistant("408.\n\n    Or so.")]
# More than a changed tokenizer waits for, before it is certified again.
LONG = "Some more words. " * 30_000


class Pair(NamedTuple):
    """Two tokenizers that share nothing."""

    fast: Any
    original: Any

    def agree(self, use: Callable[[Any], Any]) -> Any:
        ours, theirs = (outcome(use, tokenizer) for tokenizer in self)
        assert ours == theirs
        return theirs


def outcome(use: Callable[[Any], Any], tokenizer: Any) -> Any:
    from transformers import BatchEncoding

    result = use(tokenizer)
    if isinstance(result, BatchEncoding):
        return [(key, type(value), getattr(value, "dtype", None), listed(value)) for key, value in result.items()]
    return result


def listed(value: Any) -> Any:
    return [listed(row) for row in value.tolist()] if getattr(value, "ndim", 0) else value


def texts(count: int, seed: int = 0) -> list[str]:
    chance = random.Random(seed)
    return ["".join(chance.choices(WORDS, k=chance.randrange(20))) for _ in range(count)]


def small_model(folder: Path) -> Path:
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": huggingface.TEMPLATE}
    (huggingface.build("llama3", folder) / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def load(folder: Path) -> Pair:
    from transformers import AutoTokenizer

    first, second = (AutoTokenizer.from_pretrained(folder, model_max_length=48) for _ in range(2))
    for tokenizer in (first, second):
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return Pair(accelerate(first), second)


@pytest.fixture(scope="module", params=["small", "qwen3", "llama2", "mpnet", "modernbert", "flan_t5"])
def real(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Pair:
    is_small = request.param == "small"
    return load(small_model(tmp_path_factory.mktemp("model")) if is_small else real_tokenizer(request.param))


@pytest.fixture
def small(tmp_path: Path) -> Pair:
    return load(small_model(tmp_path / "model"))


@pytest.mark.parametrize("engine", ["auto", "tokenizers"])
def test_an_object_settles_equally_good_cuts_by_its_own_scores(engine: str) -> None:
    """transformers builds this one from Python's numbers, whose last bits differ from what the library would read."""
    original = load(real_tokenizer("flan_t5")).original
    tokens = Tokenizer(original).encode_batch(tied_words(), engine=engine)
    assert [ids.tolist() for ids in tokens] == original(tied_words()).input_ids


def runs_on_core(tokenizer: Any) -> bool:
    encodings = tokenizer([LONG]).encodings
    return not isinstance(encodings, list)


def test_any_options_give_the_same_batch_or_error(real: Pair) -> None:
    assert isinstance(real.fast, type(real.original)) and repr(real.fast) == repr(real.original)
    chance = random.Random(0)
    choices = {
        "add_special_tokens": [True, False],
        "padding": [True, "max_length"],
        "truncation": [True, True, False, "only_first", "only_second"],
        "max_length": range(40),
        "pad_to_multiple_of": [1, 4],
        "padding_side": ["left", "right"],
        "return_tensors": ["np", "pt"],
        **dict.fromkeys(("return_token_type_ids", "return_attention_mask"), (True, False)),
        **dict.fromkeys(("return_special_tokens_mask", "return_length"), (True,)),
    }
    rare = ("return_offsets_mapping", "return_overflowing_tokens", "split_special_tokens", "stride")

    def call(tokenizer: Any) -> Any:
        tokenizer.truncation_side = side
        try:
            return tokenizer(*inputs, **options)
        except Exception as error:
            return type(error), str(error)

    for seed in range(800):
        first, second = texts(3, seed), texts(3, seed + 9999)
        if seed % 8 == 0:
            # With a large normalizer, only a batch this long runs on the core.
            first[2] += " incomprehensible" * 120
        batches = [(first,), (first, second), (list(zip(first, second, strict=True)),), (first[0],), first[:2]]
        inputs = chance.choice([*batches, *batches, *batches, ([],), (["a", None],), (["a\ud800"],), (first, ["a"])])
        options = {name: chance.choice(values) for name, values in choices.items() if chance.random() < 0.4}
        options |= {chance.choice(rare): 1} if chance.random() < 0.05 else {}
        side = chance.choice(["left", "right"])
        assert outcome(call, real.fast) == outcome(call, real.original), (inputs, options, side)
    real.fast.truncation_side = real.original.truncation_side = "right"


def test_texts_run_on_the_core(real: Pair) -> None:
    # transformers rebuilds this file with a space before every stretch, which the core lacks.
    assert runs_on_core(real.fast) != real.original.name_or_path.endswith("llama2")
    assert not runs_on_core(real.original)
    for text in texts(100):
        real.agree(lambda tokenizer, text=text: (tokenizer.encode(text), tokenizer.tokenize(text)))


def test_word_ids_and_offsets_are_those_of_the_call(real: Pair) -> None:
    def use(tokenizer: Any) -> Any:
        batch = tokenizer(texts(5), texts(5, 1), padding=True, truncation=True, max_length=16)
        tokenizer(["Another call has other settings."])
        copied = pickle.loads(pickle.dumps(batch))
        rows = [(batch.word_ids(at), batch.sequence_ids(at), batch[at].offsets, copied.tokens(at)) for at in range(5)]
        words = tokenizer(["Two", "words"], is_split_into_words=True)
        return rows, batch.n_sequences, batch.is_fast, batch.char_to_token(0, 1), words.word_ids()

    real.agree(use)


def test_as_a_model_it_is_the_object_as_it_stands(real: Pair) -> None:
    original = real.original
    tokenizer = pickle.loads(pickle.dumps(Tokenizer(original)))
    assert [tokenizer.encode(text, parse_special=True) for text in texts(100)] == original(texts(100)).input_ids
    assert (tokenizer.vocab_size, tokenizer.pad_id) == (len(original), original.pad_token_id)
    if original.chat_template:
        assert tokenizer.render(Chat(MESSAGES)) == original.apply_chat_template(MESSAGES, tokenize=False)


def test_a_model_has_the_tokens_that_were_added_and_no_others(small: Pair) -> None:
    original = small.original
    original.add_tokens(["<new>"])
    original.sep_token = "<only named>"
    tokenizer, text = Tokenizer(original), "a<new><only named>"
    expected = original.encode(text)
    original.add_tokens(["a<"])
    assert tokenizer.encode(text, parse_special=True) == expected


def test_chats_collators_and_streamers(small: Pair, capsys: pytest.CaptureFixture[str]) -> None:
    import torch
    from transformers import DataCollatorForLanguageModeling, DataCollatorWithPadding, TextStreamer

    def stream(tokenizer: Any) -> str:
        streamer = TextStreamer(tokenizer, skip_special_tokens=True)
        for token in tokenizer.encode("Hello 🦙 world\n你好"):
            streamer.put(torch.tensor([token]))
        streamer.end()
        return capsys.readouterr().out

    marked = huggingface.TEMPLATE.replace(
        "{{ message.content }}", "{% generation %}{{ message.content }}{% endgeneration %}"
    )
    assert small.agree(stream) == "Hello 🦙 world\n你好\n"
    small.agree(lambda tokenizer: tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True))
    small.agree(lambda tokenizer: tokenizer.apply_chat_template([MESSAGES] * 2, padding=True, return_tensors="pt"))
    small.agree(lambda it: it.apply_chat_template(MESSAGES, chat_template=marked, return_assistant_tokens_mask=True))
    small.agree(lambda tokenizer: DataCollatorWithPadding(tokenizer)(list(map(tokenizer, texts(4)))))
    small.agree(lambda it: DataCollatorForLanguageModeling(it, mlm=False)(list(map(it, texts(4)))))
    small.agree(lambda tokenizer: tokenizer(texts(3), text_target=texts(3, 1)))


def test_it_follows_later_changes(small: Pair) -> None:
    from tokenizers import normalizers

    changes = (
        lambda tokenizer: tokenizer.add_tokens(["wor"]),
        lambda tokenizer: tokenizer.add_special_tokens({"pad_token": "<pad>"}),
        lambda tokenizer: tokenizer.backend_tokenizer.add_tokens(["ell"]),
        lambda tokenizer: setattr(tokenizer, "add_bos_token", False),
        lambda tokenizer: setattr(tokenizer.backend_tokenizer, "normalizer", normalizers.NFC()),
    )
    sample = [*texts(20), "<pad>"]
    earlier = [tokenizer(sample) for tokenizer in small]
    for change in changes:
        small.agree(change)
        small.agree(lambda tokenizer: tokenizer(sample, padding=True))
        assert runs_on_core(small.fast)
        small.agree(lambda tokenizer: tokenizer(sample, padding=True))
    assert [each.tokens for each in earlier[0].encodings] == [each.tokens for each in earlier[1].encodings]

    small.fast.backend_tokenizer.model.dropout = 0.5
    assert not runs_on_core(small.fast)


def test_it_follows_a_model_that_is_put_in_the_old_ones_place(small: Pair) -> None:
    from tokenizers.models import BPE

    model = json.loads(small.original.backend_tokenizer.to_str())["model"]
    vocabulary = {token: number for token, number in model["vocab"].items() if number < 1000}
    merges = [(one, two) for one, two in model["merges"] if {one, two, one + two} <= vocabulary.keys()]
    assert runs_on_core(small.fast)
    small.agree(lambda tokenizer: setattr(tokenizer.backend_tokenizer, "model", BPE(vocabulary, merges)))
    small.agree(lambda tokenizer: tokenizer(texts(20)))


def test_it_follows_a_model_that_differs_only_in_its_merges(small: Pair) -> None:
    def drop_merges(tokenizer: Any) -> None:
        form = json.loads(tokenizer.backend_tokenizer.to_str())
        del form["model"]["merges"][100:]
        backend = tokenizer.backend_tokenizer
        backend.model = type(backend).from_str(json.dumps(form)).model

    assert runs_on_core(small.fast)
    before = small.fast(texts(20)).input_ids
    small.agree(drop_merges)
    assert small.agree(lambda tokenizer: tokenizer(texts(20)).input_ids) != before


def test_it_follows_changes_to_the_object_that_it_was_given(small: Pair) -> None:
    fast = accelerate(small.original)
    small.original.add_tokens(["wor"])
    small.original.padding_side = "left"
    assert runs_on_core(fast) and not runs_on_core(small.original) and accelerate(fast) is fast
    assert fast(texts(20), padding=True) == small.original(texts(20), padding=True)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_is_fast_and_has_its_own_settings(small: Pair, duplicate: Callable[[Any], Any]) -> None:
    other = duplicate(small.fast)
    other.padding_side = "left"
    assert runs_on_core(other) and small.fast.padding_side == "right"
    assert other(texts(9), padding=True) == small.original(texts(9), padding=True, padding_side="left")


def test_it_saves_the_originals_files(real: Pair, tmp_path: Path) -> None:
    def saved(tokenizer: Any) -> dict[str, bytes]:
        tokenizer([LONG], truncation=True, max_length=8)
        return {Path(file).name: Path(file).read_bytes() for file in tokenizer.save_pretrained(tmp_path)}

    assert "tokenizer.json" in real.agree(saved)


def test_datasets_map_in_several_processes(small: Pair) -> None:
    from datasets import Dataset

    def mapped(tokenizer: Any) -> Any:
        rows = Dataset.from_dict({"text": [LONG, *texts(50), LONG]})
        return rows.map(
            lambda batch: tokenizer(batch["text"], truncation=True, max_length=64), batched=True, num_proc=2
        )[:]

    small.agree(mapped)


def test_datasets_finds_its_cache_again_in_another_run(tmp_path: Path) -> None:
    script = """if True:
        import sys, datasets, tokenmill, transformers
        tokenizer = tokenmill.accelerate(transformers.AutoTokenizer.from_pretrained(sys.argv[1]))
        tokenizer(sys.argv[2:], truncation=True, max_length=len(sys.argv))
        print(datasets.fingerprint.Hasher.hash(tokenizer))
    """
    command = [sys.executable, "-c", script, small_model(tmp_path)]
    assert subprocess.check_output([*command, "a"]) == subprocess.check_output([*command, "b", "c"])


def test_sft_trainer_learns_the_same(small: Pair, tmp_path: Path) -> None:
    import torch
    from datasets import Dataset
    from trl import SFTConfig

    def train(tokenizer: Any) -> Any:
        torch.manual_seed(0)
        config = SFTConfig(str(tmp_path), max_steps=1, use_cpu=True, bf16=False, report_to=[])
        trainer = sft_trainer(config, Dataset.from_dict({"messages": [MESSAGES, MESSAGES * 2]}), tokenizer)
        return trainer.train_dataset[:], trainer.train().training_loss

    small.agree(train)


def test_langchains_splitter(small: Pair) -> None:
    from langchain_text_splitters import RecursiveCharacterTextSplitter as Splitter

    text = " ".join(texts(100))
    chunks = small.agree(
        lambda it: Splitter.from_huggingface_tokenizer(it, chunk_size=40, chunk_overlap=5).split_text(text)
    )
    assert len(chunks) > 20


def test_a_tokenizer_in_python_stays_as_it_is(caplog: pytest.LogCaptureFixture) -> None:
    from transformers import ByT5Tokenizer

    original = ByT5Tokenizer()
    assert accelerate(original) is original and "keeps its own speed" in caplog.text
