"""Each signal against a slow and obvious twin, and what the rules make of real prose."""

import html
import json
import random
import re
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.corpora import corpus, linux_package, package_files
from tests import ROOT
from tests.support.datasets import jsonl, saved, tokenize
from tests.support.pages import CHINESE, ENGLISH, FRENCH, GERMAN, THAI
from tests.support.signals import slow_signals
from tokenmill import open_dataset
from tokenmill_worker.text import language, signals
from tokenmill_worker.text.rules import RULES

MEASURES = [name for name in signals.TYPES if "language" not in name]
PIECES = ["a", "b", "The", "of", "Größe", "42", "٤", "x²", "世", *" " * 6, *"\n" * 3, "\r\n", "\u00a0", *".,(#-•…/_"]


def measured(texts: list[str], names: list[str] = MEASURES) -> list[dict]:
    return pa.table(signals.measure(pa.array(texts, pa.large_string()), names)).select(names).to_pylist()


PASSAGES = st.lists(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), min_size=1, max_size=3)
TEXTS = PASSAGES.flatmap(lambda passages: st.lists(st.sampled_from(passages), max_size=6).map("".join))


@pytest.mark.slow
@settings(max_examples=150)
@given(st.lists(TEXTS, min_size=1, max_size=3))
def test_each_signal_is_what_the_slow_way_gives(texts):
    texts = [*texts, texts[0]]
    assert measured(texts) == [pytest.approx(slow_signals(text)) for text in texts]


def test_a_text_has_the_same_signals_in_any_batch(monkeypatch):
    texts = [ENGLISH, THAI * 2, "", CHINESE, ENGLISH * 3, " \n", GERMAN]
    alone = [measured([text], list(signals.TYPES))[0] for text in texts]
    monkeypatch.setattr(signals, "BATCH_BYTES", 1500)
    assert measured(texts, list(signals.TYPES)) == alone


@pytest.mark.parametrize("text", [CHINESE, THAI])
def test_a_script_without_spaces_has_words_and_shows_its_repeats(text):
    once, twice = measured([text, text + text])
    assert 50 <= once["_words"] < 100
    assert once["_repeated_5gram_characters"] == 0
    assert 0.4 < twice["_repeated_5gram_characters"] <= 0.5


def test_the_language_is_that_of_most_of_a_page():
    texts = [ENGLISH, GERMAN, FRENCH, CHINESE * 9, THAI * 9, "", " \n", ENGLISH * 3 + GERMAN * 30, "a\0b"]
    found = measured(texts, ["_language", "_language_score"])
    assert [each["_language"] for each in found[:-1]] == ["en", "de", "fr", "zh", "th", "und", "und", "de"]
    assert [0.65 <= each["_language_score"] <= 1 for each in found] == [True] * 5 + [False, False, True, False]
    assert len(language.known_languages()) == 176


def test_the_manual_lists_every_signal_and_rule():
    page = (ROOT / "docs/filtering.md").read_text()
    assert [name for name in signals.TYPES if f"`{name}`" not in page] == []
    listed = re.findall(r"(?m)^\| `((?:gopher|fineweb)_\w+)` \| `(.*)` \|$", page)
    assert listed == [tuple(rule) for rules in RULES.values() for rule in rules]


def real_pages(kind: str) -> list[str]:
    if kind == "prose":
        with corpus("prose").open() as lines:
            return [json.loads(line)["text"] for line in islice(lines, 0, None, 20)]
    if kind == "text files":
        files = package_files(linux_package("doc"), r"/Documentation/(?!translations).*\.rst\.gz$")
        return [data.decode(errors="replace") for data in files]
    pages = []
    for data in package_files(kind, r"(en-US|python3.11/html)/.*\.html$"):
        body = re.sub(r"(?s)<(script|style|head)\b.*?</\1>", "", data.decode(errors="replace"))
        blocks = re.split(r"</(?:p|div|h\d|li|td|pre)>", body)
        lines = (" ".join(html.unescape(re.sub(r"<[^>]*>", "", block)).split()) for block in blocks)
        pages.append("\n".join(filter(None, lines)))
    return pages


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["debian-handbook", "python3.11-doc", "text files", "prose"])
def test_verdicts_agree_with_datatroves_on_real_english_pages(kind, tmp_path):
    from datatrove.data import Document
    from datatrove.pipeline.filters import FineWebQualityFilter, GopherQualityFilter, GopherRepetitionFilter

    pages = [page for page in real_pages(kind) if len(page) < 20_000]
    pages = random.Random(1).sample(pages, min(len(pages), 200))
    tokenize(saved(tmp_path / "a.jsonl", jsonl(pages)), tmp_path / "in")
    peers = {
        "gopher": [GopherQualityFilter(max_non_alpha_words_ratio=None), GopherRepetitionFilter()],
        "fineweb": [FineWebQualityFilter()],
    }
    for name, filters in peers.items():
        rules = " AND ".join(f"({rule.sql})" for rule in RULES[name] if rule.name != "gopher_letter_words")
        ours = open_dataset(tmp_path / "in").query(f"SELECT {rules} FROM documents")[0].to_pylist()
        theirs = [all(each.filter(Document(page, "")) is True for each in filters) for page in pages]
        assert np.equal(ours, theirs).mean() >= 0.95
