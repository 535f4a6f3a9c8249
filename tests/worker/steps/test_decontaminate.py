"""`decontaminate`, held to counts of n-grams that are worked out with Python's sets."""

import json
import random

import numpy as np
import pytest

from tests.support.chats import CHATML, templates
from tests.support.cli import tokenmill
from tests.support.copies import lines, ngrams, stored, words
from tests.support.datasets import Steps, chat_row, contents, derive, documents
from tokenmill import open_dataset
from tokenmill.errors import DatasetError, LimitError
from tokenmill.jobs import DecontaminateSpec, FilterSpec
from tokenmill_worker.steps import decontaminate
from tokenmill_worker.steps.decontaminate import index

QUESTIONS = [
    "Photosynthesis turns the light of which star into sugar?",
    "What is the name of the longest river on earth?",
    "Unquestionably, the first of these was the very best one.",
    '"Frankenstein" was written by whom, and in which year?',
    "1914 saw the start of which war, and in which city?",
    " Kilimanjaro's summit lies in which country of East Africa?",
    "Größenordnung bezeichnet in der Physik welchen Faktor zwischen zwei Werten?",
    "请问世界上最高的山峰是哪一座，它位于哪两个国家之间？",
]


def clean(source, out, *sets, **options) -> list[dict]:
    manifest = derive(DecontaminateSpec, [source], out, against=tuple(map(str, sets)), **options)
    return manifest["steps"][-1]["against"]


@pytest.mark.parametrize(
    ("seed", "n", "overlap"), [(0, 8, 0.5), (1, 3, 0.5), (2, 1, 0.9), (3, 13, 0.0), (4, 5, 0.29), (5, 2, 0.75)]
)
def test_a_document_goes_if_it_holds_enough_of_one_item(tmp_path, monkeypatch, seed, n, overlap):
    for name, value in {"FEW": 2 + seed, "SEARCH_TOKENS": 2000, "COUNTED": 500, "CACHED_TOKENS": 256}.items():
        monkeypatch.setattr(index, name, value)
    monkeypatch.setattr(decontaminate, "BLOCK_TOKENS", 1500)
    chance = random.Random(seed)
    phrases = [words(chance, chance.randrange(3, 25)) for _ in range(6)]
    # The first word is one token, with a space or without.
    items = [
        ["the", *chance.choice([[], *phrases]), *words(chance, chance.randrange(20)), *chance.choice([[], *phrases])]
        for _ in range(120)
    ]

    def excerpt() -> list[str]:
        item = chance.choice([*items[:60], *phrases * 5])
        return item[chance.choice([0, chance.randrange(len(item))]) :][: chance.randrange(60)]

    texts = [[word for _ in range(i % 4) for word in (*words(chance, i % 3), *excerpt())] for i in range(250)]
    tests, source = stored(tmp_path / "tests", items, append_eos=True), stored(tmp_path / "in", texts)
    [report] = clean(source, tmp_path / "out", tests, ngram=n, overlap=overlap)

    wanted = {i: ngrams(ids[:-1], n) for i, ids in enumerate(documents(tests)) if len(ids) > n}
    held = [ngrams(ids, n) for ids in documents(source)]
    shares = [{i: len(item & own) / len(item) for i, item in wanted.items()} for own in held]
    assert lines(tmp_path / "out") == [i for i, each in enumerate(shares) if max(each.values()) <= overlap]
    for gone in open_dataset(tmp_path / "out").removed():
        own = shares[gone.source.line - 1]
        assert gone.similarity == own[gone.match.line - 1] == max(own.values())
    found = [i + 1 for i in wanted if any(each[i] > overlap for each in shares)]
    assert report["found_lines"] == {f"{tests}.jsonl": found} and report["found"] == len(found) > 20
    assert (report["items"], report["too_short"]) == (120, 120 - len(wanted))


@pytest.mark.parametrize("model", ["gpt-2", "llama-bpe", "llama-spm", "qwen2"])
def test_a_whole_item_is_found_whatever_stands_around_it(tmp_path, model):
    frames = ["{}", "Question: {} Answer", "A quiz\n{}\n\nThe end", "A quiz\n\n{}\n"]
    texts = ["What is the name of your dog?", *(frame.format(each.strip()) for each in QUESTIONS for frame in frames)]
    tests = stored(tmp_path / "tests", [*QUESTIONS, "Why?", ""], model, append_eos=True)
    [report] = clean(stored(tmp_path / "in", texts, model), tmp_path / "out", tests, overlap=0.99)
    assert [texts[i] for i in lines(tmp_path / "out")] == texts[:1]
    assert (report["found"], report["too_short"]) == (len(QUESTIONS), 2)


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
    pairs = [(QUESTIONS[0], "A"), ("Why?", "B"), ("And how?", QUESTIONS[1])]
    stored(tmp_path / "all", [chat_row(*pair) for pair in pairs], model, **chats)
    derive(FilterSpec, [tmp_path / "all"], tmp_path / "chat-tests", where="length > 0")
    stored(tmp_path / "text-tests", QUESTIONS[:2], model)
    texts = ["Why?", f"Say: {QUESTIONS[0]}", QUESTIONS[2], QUESTIONS[1]]
    stored(tmp_path / "chats", [chat_row(text, "B") for text in texts], model, **chats)
    stored(tmp_path / "texts", texts, model)
    for source, tests in [("chats", "chat-tests"), ("texts", "chat-tests"), ("chats", "text-tests")]:
        [report] = clean(tmp_path / source, out := tmp_path / f"{source}-{tests}", tmp_path / tests)
        assert lines(out) == [0, 2] and [gone.similarity for gone in open_dataset(out).removed()] == [1, 1]
        assert (report["found"], report["too_short"]) == (2, report["items"] - 2)


def test_an_instruction_that_all_items_share_is_counted_once_for_a_document(tmp_path, monkeypatch):
    chance, counted, count = random.Random(0), [], index.Index._count
    instruction = words(chance, 40)
    tests = stored(tmp_path / "tests", [instruction + words(chance, 10 + i % 50) for i in range(1000)])
    texts = [words(chance, 5) + instruction[: 15 if i % 2 else 40] for i in range(200)]
    monkeypatch.setattr(index.Index, "_count", lambda *given: counted.append(len(given[1])) or count(*given))
    [report] = clean(stored(tmp_path / "in", texts), tmp_path / "out", tests)
    assert lines(tmp_path / "out") == list(range(1, 200, 2))
    # The instruction's 33 n-grams are over half for an item with at most 32 words of its own.
    assert report["found"] == 23 * 20 and sum(counted) == 100 * 33


def test_what_cannot_work_is_refused(tmp_path):
    source, out = stored(tmp_path / "in", QUESTIONS), tmp_path / "out"
    chats = stored(
        tmp_path / "chats",
        [chat_row("one", "two")],
        chat=True,
        chat_template=CHATML.replace("<|im_end|>", "<|endoftext|>"),
    )
    manifest = json.loads((chats / "manifest.json").read_text())
    del manifest["vocabulary"]["template_lines"]
    (chats / "manifest.json").write_text(json.dumps(manifest))
    for tests, message in [
        (stored(tmp_path / "spm", QUESTIONS, "llama-spm"), "other tokens"),
        (chats, "Tokenize it again"),
        (stored(tmp_path / "short", ["Why?", ""]), "too short for --ngram 8"),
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
    assert f"{one}: 2 of 8 items found, 1 too short to look for" in summary
    assert f"{other}: 0 of 3 items found\n" in summary and f"tokens: it holds an item of {one}" in summary
    assert "one.jsonl, line 2" in tokenmill("show", tmp_path / "out", "--removed").stdout
