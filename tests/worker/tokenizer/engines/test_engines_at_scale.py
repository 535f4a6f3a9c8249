"""Real corpora, and documents of 100 MB."""

import subprocess
import sys

import numpy as np
import orjson
import pytest

from bench import corpora
from tests.support.models import t5
from tests.support.reference import VOCABULARIES, Reference, reference, shipped_model
from tests.support.texts import hard_texts, listed
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer import ModelTokenizer
from tools.llama_source import vocabulary

pytestmark = pytest.mark.extended

POPULAR = ("llama-bpe", "qwen2", "gpt-2", "llama-spm")
HUGE = 100_000_000


def corpus(name, size):
    """About `size` bytes of documents, taken from all over the corpus."""
    path = corpora.corpus(name)
    stride, texts = max(1, path.stat().st_size // size // 2), []
    with path.open("rb") as lines:
        for number, line in enumerate(lines):
            if number % stride == 0 and size > 0:
                texts.append(orjson.loads(line)["text"].encode())
                size -= len(texts[-1])
    assert size <= 0
    return texts


def assert_same_ids(model, oracle, texts):
    tokens = model.engine("native").encode(TextBatch.of(texts), add_special=True, parse_special=False)
    expected = oracle.many(texts, add_special=True)
    assert [
        text[:80] for text, ours, theirs in zip(texts, listed(tokens), expected, strict=True) if ours != theirs
    ] == []


@pytest.mark.parametrize("kind", ["prose", "code", "mixed"])
@pytest.mark.parametrize("name", VOCABULARIES)
def test_every_document_of_a_corpus(name, kind):
    size = 20_000_000 if name in POPULAR and kind != "mixed" else 2_000_000
    assert_same_ids(shipped_model(name), reference(name), corpus(kind, size))


def test_a_converted_unigram_model():
    model = ModelTokenizer(str(t5()))
    texts = [*corpus("prose", 1_000_000), *corpus("mixed", 1_000_000), *hard_texts(model.vocabulary, 3000)]
    assert_same_ids(model, Reference(t5()), texts)


HUGE_DOCUMENT = """
import resource, sys
import numpy as np
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer import ModelTokenizer

path, unit, count, out = sys.argv[1:]
batch = TextBatch.of([unit.encode() * int(count)])
np.save(out, ModelTokenizer(path).engine("native").encode(batch, add_special=False, parse_special=True).ids)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        *(("llama-bpe", unit) for unit in ("a", "7", "-", " ", "\n", "語")),
        *(("deepseek-llm", unit) for unit in ("a", " ")),
        ("falcon", "-"),
        ("aquila", "7"),
        ("mpt", "if x:\n        y\n"),
        ("gpt-neox", " "),
        ("qwen2", "<|im_start|>user\nHi<|im_end|>\n"),
        ("command-r", "🇸🇪🦙"),
        ("gemma-4", "a"),
        *(("llama-spm", unit) for unit in ("a", " ")),
        ("bert-bge", "a"),
        ("nomic-bert-moe", "語"),
    ],
    ids=ascii,
)
def test_a_huge_document_gets_the_ids_of_a_small_one_with_its_middle_repeated(tmp_path, name, unit):
    # Whole numbers of this period end alike, whatever the size of the tokens that they merge into.
    period = 768 if len(unit) == 1 else 8
    count = HUGE // len(unit.encode()) // period * period
    command = [sys.executable, "-c", HUGE_DOCUMENT, vocabulary(name), unit, str(count), tmp_path / "ids.npy"]
    peak = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert peak < 40 * HUGE

    small, larger = reference(name).many([unit * period * 8, unit * period * 9], parse_special=True)
    step, middle = len(larger) - len(small), len(small) // 2
    repeated = np.tile(np.array(larger[middle : middle + step], np.uint32), count // period - 8)
    assert np.array_equal(np.load(tmp_path / "ids.npy"), np.concatenate([small[:middle], repeated, small[middle:]]))
