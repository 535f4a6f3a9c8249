"""`decontaminate`, held to counts of n-grams that are worked out with Python's sets."""

import json
import random
import re

import numpy as np
import pyarrow as pa
import pytest

from tests.support.chats import CHATML, templates
from tests.support.cli import tokenmill
from tests.support.copies import lines, rewritten, stored, texts, words
from tests.support.datasets import Steps, chat_row, contents, derive
from tests.support.words import items_held
from tokenmill import open_dataset
from tokenmill.errors import DatasetError, LimitError
from tokenmill.jobs import DecontaminateSpec, FilterSpec
from tokenmill_worker.steps import decontaminate
from tokenmill_worker.steps.decontaminate import search, tree
from tokenmill_worker.steps.decontaminate.index import Index
from tokenmill_worker.steps.decontaminate.items import hash_items
from tokenmill_worker.text.words import split_words

QUESTIONS = [
    "Photosynthesis turns the light of which star into sugar?",
    "What is the name of the longest river on earth?",
    "Unquestionably, the first of these was the very best one.",
    '"Frankenstein" was written by whom, and in which year?',
    "1914 saw the start of which war, and in which city?",
    " Kilimanjaro's summit lies in which country of East Africa?",
    "Größenordnung bezeichnet in der Physik welchen Faktor zwischen zwei Werten?",
    "请问世界上最高的山峰是哪一座，它位于哪两个国家之间？",
    "ภูเขาที่สูงที่สุดในโลกชื่ออะไรและตั้งอยู่ระหว่างประเทศใดบ้าง",
    "What is (17 + 4) * 3?",
]


def clean(source, out, *sets, **options) -> list[dict]:
    manifest = derive(DecontaminateSpec, [source], out, against=tuple(map(str, sets)), **options)
    return manifest["steps"][-1]["against"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "n", "overlap"), [(0, 8, 0.5), (1, 3, 0.5), (2, 1, 0.9), (3, 13, 0.0), (4, 5, 0.29), (5, 2, 0.75)]
)
def test_a_document_goes_if_it_holds_enough_of_one_item(tmp_path, monkeypatch, seed, n, overlap):
    monkeypatch.setattr(tree, "FEW", seed % 4)
    monkeypatch.setattr(tree, "MOST_PATHS", 256 if seed % 2 else 20)
    monkeypatch.setattr(search, "BATCH", 3000)
    monkeypatch.setattr(decontaminate, "BATCH_TOKENS", 2000)
    monkeypatch.setattr(decontaminate, "BLOCK_TOKENS", 3000)
    chance = random.Random(seed)

    def some(count: int) -> list[str]:
        return [
            chance.choice([word] * 9 + [f"{word}'s", f"a_{word}", "?", "東京", "ภาษา"]) for word in words(chance, count)
        ]

    phrases = [some(chance.randrange(3, 25)) for _ in range(6)]
    items = [
        [word for _ in range(i % 6) for word in chance.choice([some(chance.randrange(9)), *phrases])]
        for i in range(120)
    ]
    items[6::12] = [[*"((+", *chance.choices("+-=", k=i + n), "x"] for i in range(10)]

    def excerpt() -> list[str]:
        item = chance.choice([*items[:90], *phrases * 5])
        return item[chance.choice([0, chance.randrange(len(item) + 1)]) :][: chance.randrange(80)]

    rows = [[word for _ in range(i % 4) for word in (*some(i % 3), *excerpt())] for i in range(250)]
    tests, source = stored(tmp_path / "tests", items, append_eos=True), stored(tmp_path / "in", rows)
    [report] = clean(source, tmp_path / "out", tests, ngram=n, overlap=overlap)

    shares = items_held(texts(tests), texts(source), n)
    assert lines(tmp_path / "out") == [i for i, each in enumerate(shares) if max(each.values()) <= overlap]
    for gone in open_dataset(tmp_path / "out").removed():
        own = shares[gone.source.line - 1]
        assert (gone.match.line - 1, gone.similarity) == max(own.items(), key=lambda pair: pair[1])
    found = [i + 1 for i in shares[0] if any(each[i] > overlap for each in shares)]
    assert report["found_lines"] == {f"{tests}.jsonl": found} and report["found"] == len(found) > 20
    assert (report["items"], report["too_short"]) == (120, 120 - len(shares[0]))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gpt-2", "llama-bpe", "llama-spm", "bert-bge"])
def test_an_item_is_found_in_any_layout_and_vocabulary(tmp_path, model):
    frames = ["{}", "Question: {} Answer", "ก่อน{}หลัง", "A quiz\n\n{}\n"]
    stay = [
        "What is the name of your dog?",
        "What is (17 - 4) * 3?",
        "What is (17 + 4) * 31?",
        "What is (17 + 4) *",
        "3?",
    ]
    leaks = [frame.format(each) for each in QUESTIONS for frame in frames]
    leaks += [text for each in QUESTIONS for text in rewritten(each).values()]
    leaks += [re.sub(r"[,.?'\"，？]", gap, each) for each in QUESTIONS[:-1] for gap in ("", " ")]
    tests = stored(tmp_path / "tests", [*QUESTIONS, "Why?", ""], "llama-spm", append_eos=True)
    [report] = clean(stored(tmp_path / "in", stay + leaks, model), tmp_path / "out", tests, overlap=0.99)
    assert texts(tmp_path / "out") == stay
    assert (report["found"], report["too_short"]) == (len(QUESTIONS), 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "template"),
    [
        ("qwen2", "Qwen-Qwen2.5-7B-Instruct"),
        ("qwen2", "Qwen-Qwen3-0.6B"),
        ("llama-bpe", "meta-llama-Llama-3.2-3B-Instruct"),
        ("phi-3", "microsoft-Phi-3.5-mini-instruct"),
    ],
)
def test_either_side_may_be_chats_and_a_template_is_no_part_of_an_item(tmp_path, model, template):
    chats = {"chat": True, "chat_template": templates()[template]}
    pairs = [(QUESTIONS[0], "A"), ("Why?", "B"), ("And how?", QUESTIONS[1]), ("Who rang the bell?", "The cat rang it.")]
    stored(tmp_path / "all", [chat_row(*pair) for pair in pairs], model, **chats)
    derive(FilterSpec, [tmp_path / "all"], tmp_path / "chat-tests", where="length > 0")
    stored(tmp_path / "text-tests", [*QUESTIONS[:2], " ".join(pairs[3])], model)
    rows = ["Why?", f"Say: {QUESTIONS[0]}", QUESTIONS[2], QUESTIONS[1], "Who rang the bell? The cat rang it."]
    stored(tmp_path / "chats", [*(chat_row(text, "B") for text in rows[:4]), chat_row(*pairs[3])], model, **chats)
    stored(tmp_path / "texts", rows, model)
    for source, tests in [("chats", "chat-tests"), ("texts", "chat-tests"), ("chats", "text-tests")]:
        [report] = clean(tmp_path / source, out := tmp_path / f"{source}-{tests}", tmp_path / tests)
        assert lines(out) == [0, 2] and [gone.similarity for gone in open_dataset(out).removed()] == [1, 1, 1]
        assert (report["found"], report["too_short"]) == (3, report["items"] - 3)


@pytest.fixture
def looked_up(monkeypatch) -> list[int]:
    """A measure of a search's work: how many values it looks up each time."""
    sizes, look_up = [], search.look_up
    monkeypatch.setattr(search, "look_up", lambda table, values: sizes.append(len(values)) or look_up(table, values))
    return sizes


def test_an_instruction_that_all_items_share_is_counted_once_for_a_document(tmp_path, looked_up):
    chance = random.Random(0)
    instruction = words(chance, 40)
    tests = stored(tmp_path / "tests", [instruction + words(chance, 10 + i % 50) for i in range(1000)])
    rows = [words(chance, 5) + instruction[: 15 if i % 2 else 40] for i in range(200)]
    [report] = clean(stored(tmp_path / "in", rows), tmp_path / "out", tests)
    assert lines(tmp_path / "out") == list(range(1, 200, 2))
    # The instruction's 33 n-grams are over half for an item with at most 32 words of its own.
    assert report["found"] == 23 * 20 and sum(looked_up) < 10 * len(rows)


@pytest.mark.slow
@pytest.mark.parametrize("opening", [[], ["Note", "that"]])
def test_work_for_a_document_grows_slowly_with_items_that_share_sentences(looked_up, opening):
    chance, work = random.Random(0), []
    sentences = [" ".join(opening + words(chance, chance.randrange(12, 25))) for _ in range(100)]

    def combinations(count: int) -> list[str]:
        return [". ".join(chance.sample(sentences, 5)) for _ in range(count)]

    documents = split_words(pa.array(combinations(200)))
    for count in (4000, 20_000):
        looked_up.clear()
        wanted = hash_items(pa.array(combinations(count)), np.arange(count), range(count), 8)
        searching = search.Search(Index.build(wanted, count, 0.5), 8, len(documents), lambda: None)
        searching.run([(np.arange(len(documents)), documents)])
        work.append(sum(looked_up))
    assert searching.found().sum() > 100 and work[1] < 2 * work[0]


def test_what_cannot_work_is_refused(tmp_path):
    source, out = stored(tmp_path / "in", QUESTIONS), tmp_path / "out"
    chats = stored(tmp_path / "chats", [chat_row("one", "two")], "qwen2", chat=True, chat_template=CHATML)
    manifest = json.loads((chats / "manifest.json").read_text())
    del manifest["vocabulary"]["template_lines"]
    (chats / "manifest.json").write_text(json.dumps(manifest))
    for tests, message in [
        (chats, "Tokenize it again"),
        (stored(tmp_path / "short", ["Why?", ""]), "too short for ngram=8"),
        (source, "would leave no document"),
    ]:
        with pytest.raises(DatasetError, match=message):
            clean(source, out, tests)
    with pytest.raises(LimitError):
        clean(source, out, source, ngram=1001)


def test_a_run_that_lost_its_scratch_files_gives_the_same_bytes(tmp_path, out):
    chance = random.Random(0)
    source = stored(tmp_path / "in", [f"{' '.join(words(chance, 90))} {each}" for each in [*QUESTIONS, ""] * 9])
    tests = stored(tmp_path / "tests", QUESTIONS[::2])
    clean(source, f"{out}/straight", tests)
    spec = DecontaminateSpec(sources=(str(source),), out=str(tmp_path / "again"), against=(str(tests),))
    steps = Steps(spec).begin()
    steps.shard(0)
    steps.advance()
    for task in np.arange(2 * steps.work.tasks) % steps.work.tasks:
        steps.shard(int(task))
    next((tmp_path / "again").glob(".work-*/found-*")).write_bytes(b"")
    Steps(spec).begin().complete()
    assert contents(tmp_path / "again") | {"plan.json": b""} == contents(f"{out}/straight") | {"plan.json": b""}


def test_the_command_reports_each_test_set(tmp_path):
    source = stored(tmp_path / "in", ["Nothing", *QUESTIONS[:3]])
    one, other = stored(tmp_path / "one", [*QUESTIONS[1:], "Why?"]), stored(tmp_path / "other", QUESTIONS[5:])
    summary = tokenmill("decontaminate", source, "--against", one, "--against", other, "--out", tmp_path / "out").stdout
    assert f"{one}: 2 of 10 items found, 1 too short to look for" in summary
    assert f"{other}: 0 of 5 items found\n" in summary and f"tokens: it holds an item of {one}" in summary
    assert "one.jsonl, line 2" in tokenmill("show", tmp_path / "out", "--removed").stdout
