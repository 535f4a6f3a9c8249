"""Copies and test items planted in the benchmark's corpora."""

import random
from itertools import islice

import orjson
import pytest

from bench.corpora import corpus
from tests.support.copies import jaccard, lines, ngrams
from tests.support.datasets import derive, documents, jsonl, saved, tokenize
from tokenmill import open_dataset
from tokenmill.jobs import DecontaminateSpec, DedupSpec

pytestmark = pytest.mark.extended


def texts(name: str, count: int, step: int) -> list[str]:
    with corpus(name).open("rb") as rows:
        return [orjson.loads(row)["text"][:6000] for row in islice(rows, 0, count * step, step)]


def tokenized(folder, rows: list[str]):
    tokenize(saved(folder.with_suffix(".jsonl"), jsonl(rows)), folder, "llama-bpe")
    return folder


@pytest.mark.parametrize(("name", "step"), [("prose", 20), ("code", 10), ("mixed", 10), ("posts", 500)])
def test_planted_copies_go_by_their_true_similarity(tmp_path, name, step):
    chance, originals = random.Random(0), texts(name, 1000, step)

    def edited(text: str) -> str:
        for _ in range(int(len(text) * chance.random() ** 2 / 50) + 1):
            place = chance.choice([0, len(text)]) if len(text) < 300 and chance.random() < 0.7 else None
            place = chance.randrange(len(text) + 1) if place is None else place
            text = text[:place] + chance.choice(["", " new", "."]) + text[place + chance.randrange(4) :]
        return text

    source = tokenized(tmp_path / "in", [*originals, *map(edited, originals)])
    derive(DedupSpec, [source], tmp_path / "out")
    sets, stay = [ngrams(ids[1:]) for ids in documents(source)], set(lines(tmp_path / "out"))
    for gone in open_dataset(tmp_path / "out").removed():
        own, match = gone.source.line - 1, gone.match.line - 1
        assert match in stay and gone.similarity == jaccard(sets[own], sets[match]) >= 0.8
    planted = [(jaccard(sets[i], sets[i + 1000]), i + 1000 not in stay) for i in range(1000) if i in stay]
    close, far = ([went for alike, went in planted if low <= alike < high] for low, high in ((0.9, 2), (0, 0.65)))
    print(name, sum(close), len(close), sum(far), len(far))
    assert len(close) > 100 and sum(close) >= 0.98 * len(close)
    assert len(far) > 20 and not any(far)


def test_every_planted_item_is_found_and_a_phrase_of_one_does_no_harm(tmp_path):
    chance, hosts = random.Random(0), [text[:1500] for text in texts("mixed", 1000, 10)]
    items = [text for text in texts("posts", 5000, 100) if len(text.split()) >= 10][:1000]

    def planted(host: str, text: str) -> str:
        place = chance.randrange(len(host))
        return (
            host[:place] + chance.choice([" ", "\n", "\n\n"]) + text + chance.choice([" ", "\n", "\n\n"]) + host[place:]
        )

    whole = list(map(planted, hosts, items))
    phrases = [planted(host, item[: len(item) // 4]) for host, item in zip(hosts, items, strict=True)]
    source, tests = tokenized(tmp_path / "in", whole + phrases), tokenized(tmp_path / "tests", items)
    manifest = derive(DecontaminateSpec, [source], tmp_path / "out", against=(str(tests),))
    assert manifest["steps"][-1]["against"][0]["found"] == len(items) == 1000
    assert lines(tmp_path / "out") == list(range(1000, 2000))
