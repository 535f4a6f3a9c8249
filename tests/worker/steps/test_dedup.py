"""`dedup`, held to a Jaccard index that is worked out with Python's sets."""

import random
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.support.chats import CHATML, templates
from tests.support.cli import tokenmill
from tests.support.copies import edited, jaccard, lines, rewritten, shingles, stored, texts, words
from tests.support.datasets import Steps, chat_row, contents, derive, documents
from tokenmill import open_dataset
from tokenmill.errors import DatasetError
from tokenmill.jobs import DedupSpec, FilterSpec, MixSpec
from tokenmill_worker.steps import corpus, dedup, derived
from tokenmill_worker.steps.dedup import measures, minhash, similarity
from tokenmill_worker.text.words import split_words


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a few hundred documents make several blocks, buckets and batches."""
    monkeypatch.setattr(dedup, "BLOCK_TOKENS", 3000)
    monkeypatch.setattr(dedup, "BUCKET_KEYS", 1000)
    monkeypatch.setattr(derived, "BATCH_DOCUMENTS", 7)
    monkeypatch.setattr(dedup, "FETCH_TOKENS", 5000)


def check(source, out, threshold: float = 0.8) -> list[float]:
    """That each removal is right. Returns how like an earlier one that stays each document is that stays."""
    ids, stay = documents(source), lines(out)
    sets, gone = list(map(shingles, texts(source))), list(open_dataset(out).removed())
    assert documents(out) == [ids[i] for i in stay]
    assert gone == sorted(gone)
    assert sorted([*stay, *(each.source.line - 1 for each in gone)]) == list(range(len(ids)))
    for each in gone:
        own, match = each.source.line - 1, each.match.line - 1
        assert match < own and match in stay
        assert each.similarity == jaccard(sets[own], sets[match]) >= threshold
    return [max((jaccard(sets[i], sets[j]) for j in stay[:at]), default=0) for at, i in enumerate(stay)]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "threshold"), [(0, 0.8), (1, 0.8), (2, 0.5), (3, 0.9), (4, 0.1), (5, 1.0)])
def test_copies_go_for_a_document_that_stays(tmp_path, seed, threshold):
    chance, rows = random.Random(seed), []
    for _ in range(300):
        fresh = words(chance, chance.choice([0, 1, 4, 5, 6, 12, 30, 80, 300]))
        fresh = [chance.choice([word] * 6 + [f"{word},", "東京", "ภาษาไทย"[: len(word)]]) for word in fresh]
        rows.append(edited(chance.choice(rows), chance, chance.randrange(4)) if len(rows) > 40 else fresh)
    derive(DedupSpec, [stored(tmp_path / "in", rows)], tmp_path / "out", threshold=threshold)
    assert max(check(tmp_path / "in", tmp_path / "out", threshold)) < (1 + threshold) / 2


PAGES = [
    "The mill's wheel turns at dawn - and again at dusk. Sacks of rye wait by the door, in rows of 12, for the cart.",
    "def grind(sacks):\n    for sack in sacks:\n        yield sack.weight * 0.8\n",
    "Die Größe des Mühlrads bestimmt, wie viel Korn gemahlen wird. Мельница стоит у реки.",
]


@pytest.mark.parametrize("model", ["gpt-2", "llama-bpe", "llama-spm", "bert-bge"])
def test_layout_case_and_vocabulary_do_not_matter_and_signs_do(tmp_path, model):
    chinese, thai = "磨坊的水轮在黎明时转动，黄昏时再转一次。", "กังหันน้ำของโรงสีหมุนตอนรุ่งเช้าและอีกครั้งตอนพลบค่ำ"
    unlike = [
        *PAGES,
        chinese,
        thai,
        "What is 9 * 3, halved?",
        "What is 9 / 3, halved?",
        "🌧",
        "🌩",
        "10²",
        "102",
        "é",
        "e",
    ]
    copies = [text for page in PAGES for text in rewritten(page).values()]
    copies += [PAGES[0].replace("'", "’").replace("-", "—").replace("wheel", "whe\u00adel"), "E\u0301"]
    copies += [f"{text[:9]}\n{text[9:]}" for text in (chinese, thai)]
    derive(DedupSpec, [stored(tmp_path / "in", unlike + copies, model)], tmp_path / "out")
    assert texts(tmp_path / "out") == unlike
    gone = open_dataset(tmp_path / "out").removed()
    assert {each.similarity for each in gone} == {1} and (gone[2].text, gone[2].match_text) == (copies[2], PAGES[0])


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [16, 2])
@pytest.mark.parametrize("step", [1, 4, 15])
def test_a_text_that_drifts_is_kept_each_time_it_has_gone_far_enough(tmp_path, monkeypatch, step, rounds):
    monkeypatch.setattr(dedup, "MOST_ROUNDS", rounds)
    monkeypatch.setattr(dedup, "BLOCK_TOKENS", 12_000)
    text = words(random.Random(0), 5000)
    source = stored(tmp_path / "in", [text[i * step : i * step + 204] for i in range(300)])
    derive(DedupSpec, [source], tmp_path / "out")
    missed = sum(each >= 0.9 for each in check(source, tmp_path / "out"))
    assert missed <= 6, missed
    assert max(b - a for a, b in pairwise(lines(tmp_path / "out"))) == 22 // step + 1


@pytest.mark.slow
def test_crowded_keys_cost_few_comparisons(tmp_path, monkeypatch):
    chance, compared = random.Random(0), []
    page, frame = words(chance, 200), words(chance, 160)
    framed = [frame + words(chance, 40) for _ in range(500)]
    rows = [*framed, *[page] * 500, *(edited(page, chance, 1) for _ in range(500))]
    rows += [edited(text, chance, 1) for text in framed]
    compare = similarity.similarities
    monkeypatch.setattr(dedup, "BLOCK_TOKENS", 100_000)
    monkeypatch.setattr(similarity, "similarities", lambda *given: compared.append(len(given[1])) or compare(*given))
    derive(DedupSpec, [stored(tmp_path / "in", rows)], tmp_path / "out")
    assert lines(tmp_path / "out")[:501] == list(range(501)) and len(lines(tmp_path / "out")) < 506
    assert len(rows) / 2 < sum(compared) < 10 * len(rows)


@pytest.mark.parametrize("threshold", [0.3, 0.8, 0.95, 1])
def test_sketches_rule_out_unlike_pairs_and_no_others(threshold):
    chance, rows = random.Random(0), []
    for _ in range(150):
        alphabet = chance.choice([["a", "b"], ["ก", "ข", "ค", "a"], words(chance, 1000)])
        fresh = chance.choices(alphabet, k=chance.choice([0, 4, 5, 9, 40, 120, 510]))
        base = chance.choice([fresh, *rows[-3:]])
        rows.append((base[chance.randrange(4) :] + fresh[: chance.randrange(4)]) * chance.choice([1, 1, 1, 2]))
        del rows[-1][600:]
    split, sets = split_words(pa.array(map(" ".join, rows))), [shingles(" ".join(row)) for row in rows]
    ones, others = np.triu_indices(len(rows), 1)
    true = np.array([jaccard(sets[one], sets[other]) for one, other in zip(ones, others, strict=True)])
    may = similarity.may_reach(split, ones, others, threshold)
    assert (true >= threshold).sum() > 3 and may[true >= threshold].all()
    is_plain = np.array([5 < len(row) == len(own) + 4 < 130 for row, own in zip(rows, sets, strict=True)])
    assert may[(true == 0) & is_plain[ones] & is_plain[others]].mean() < 0.1
    assert (similarity.similarities(split, ones, others, threshold, False) == np.where(may, true, 0)).all()


@pytest.mark.parametrize(
    ("size", "threshold", "least"), [(904, 0.8, 0.9), (904, 0.5, 0.9), (13, 0.8, 1), (7, 0.5, 0.96)]
)
def test_pairs_right_at_the_threshold_share_a_key(size, threshold, least):
    chance, shift = random.Random(0), round((size - 4) * (1 - threshold) / (1 + threshold))
    rows = [words(chance, size + shift) for _ in range(300)]
    sides = [[" ".join(row[start : start + size]) for row in rows] for start in (0, shift)]
    assert jaccard(shingles(sides[0][0]), shingles(sides[1][0])) == threshold
    one, other = (minhash.band_keys(split_words(pa.array(side)), threshold, False).tolist() for side in sides)
    shared = [{*keys} & {*others} - {0} for keys, others in zip(one, other, strict=True)]
    assert sum(map(bool, shared)) >= least * len(rows)


@pytest.mark.slow
def test_a_block_has_a_bounded_number_of_documents(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "BLOCK_BITS", 5)
    source = stored(tmp_path / "in", [str(i % 70) for i in range(1500)])
    assert np.diff(corpus.Corpus([open_dataset(source)], lambda: None, 10**9).edges).max() <= 32
    derive(DedupSpec, [source], tmp_path / "out")
    assert lines(tmp_path / "out") == list(range(70))


def test_exact_compares_the_text_even_where_keys_collide(tmp_path, monkeypatch):
    rows = ["", "a" + " a" * 9, "A" + " a" * 9, "a " + " a" * 9] * 3
    monkeypatch.setattr(measures, "xxh3_64_intdigest", lambda content: 0)
    derive(DedupSpec, [stored(tmp_path / "in", rows, "bert-bge")], tmp_path / "out", exact=True)
    assert lines(tmp_path / "out") == [0, 1, 2, 3]
    assert [each.match.line for each in open_dataset(tmp_path / "out").removed()] == [1, 2, 3, 4] * 2


@pytest.mark.parametrize("exact", [False, True])
def test_chats_are_copies_only_if_they_teach_the_same(tmp_path, exact):
    chance = random.Random(0)
    system, question, answer, other = (" ".join(words(chance, size)) for size in (600, 20, 100, 100))

    def chat(*texts: str, weight: int = 1) -> dict:
        turns = [{"role": ["user", "assistant"][i % 2], "content": text} for i, text in enumerate(texts)]
        turns[1]["weight"] = weight
        return {"messages": [{"role": "system", "content": system}, *turns]}

    unlike = [
        chat(question, answer),
        chat(question, other),
        chat(other, answer),
        *(chat(" ".join(words(chance, 12)), "Yes") for _ in range(20)),
        chat(question, answer, "More?", "No"[::-1] + other),
        chat(question, answer, "More?", "No"[::-1] + other, weight=0),
    ]
    near = [chat(question, answer + " too"), chat("So " + question, answer)]
    source = stored(tmp_path / "in", [*unlike, *near, *unlike], "qwen2", chat=True, chat_template=CHATML)
    derive(DedupSpec, [source], tmp_path / "out", exact=exact)
    assert lines(tmp_path / "out") == list(range(len(unlike) + 2 * exact))
    assert open_dataset(tmp_path / "out").mask(1).tolist() == open_dataset(source).mask(1).tolist()


def test_a_template_is_no_part_of_a_chat(tmp_path):
    long = " ".join(words(random.Random(0), 60))
    rows = [chat_row("2 + 2?", "4"), chat_row("2 - 2?", "0"), chat_row("Why?", long), chat_row("user names", "No")]
    forms = {
        "qwen2": "Qwen-Qwen2.5-7B-Instruct",
        "llama-bpe": "meta-llama-Llama-3.2-3B-Instruct",
        "phi-3": "microsoft-Phi-3.5-mini-instruct",
    }
    for model, name in forms.items():
        own = [chat_row(model, "Yes"), *rows]
        stored(tmp_path / model, own, model, chat=True, chat_template=templates()[name])
    for model in ("llama-bpe", "phi-3"):
        derive(DedupSpec, [tmp_path / model], tmp_path / f"{model}-out", against=(str(tmp_path / "qwen2"),))
        assert lines(tmp_path / f"{model}-out") == [0]
    # One dataset may hold chats of several templates, also after another step.
    stored(tmp_path / "chatml", [*rows, chat_row("names", "No")], "qwen2", chat=True, chat_template=CHATML)
    derive(MixSpec, [tmp_path / "chatml", tmp_path / "qwen2"], tmp_path / "both")
    derive(DedupSpec, [tmp_path / "both"], tmp_path / "out")
    assert lines(tmp_path / "out") == [0, 1, 2, 3, 4, 0]


def test_older_datasets_lose_nothing_whatever_their_vocabulary(tmp_path, out, monkeypatch):
    monkeypatch.setattr(corpus, "REQUEST_TOKENS", 20)
    chance = random.Random(0)
    text, short, new = words(chance, 300), words(chance, 2), words(chance, 50)
    older = stored(tmp_path / "a", [short, text[:200], text[15:215]], "bert-bge", f"{out}/a")
    other = stored(tmp_path / "b", [text[:200], new[:20]], "gpt-2", append_eos=True)
    source = stored(tmp_path / "in", [text[30:230], short, new, new[:20], new], "llama-spm", f"{out}/in")
    before = contents(older)
    derive(DedupSpec, [source], f"{out}/out", against=(older, str(other)))
    gone = open_dataset(f"{out}/out").removed()
    assert [(each.source.line, Path(each.match.file).stem, each.match.line, each.reason) for each in gone] == [
        (1, "a", 3, f"a near copy of a document of {older}"),
        (2, "a", 1, f"a copy of a document of {older}"),
        (4, "b", 2, f"a copy of a document of {other}"),
        (5, "in", 3, "a copy of an earlier document"),
    ]
    assert " ".join(short) in gone[1].match_text and contents(older) == before


def test_a_dataset_without_its_text_goes_on_with_what_its_ids_spell(tmp_path):
    uncased = Path(__file__).parents[2] / "data/release-0.2.0/uncased"
    first = open_dataset(uncased).readable_text(0)
    source = stored(tmp_path / "in", [first.upper(), "Something else"])
    derive(DedupSpec, [source], tmp_path / "new", against=(str(uncased),))
    derive(DedupSpec, [uncased], tmp_path / "old", against=(str(source),))
    assert lines(tmp_path / "new") == [1] and open_dataset(tmp_path / "old").removed()[0].text == first


def test_what_cannot_be_compared_or_leaves_nothing_is_refused(tmp_path):
    source = stored(tmp_path / "in", ["one", "two"])
    chats = stored(tmp_path / "chats", [chat_row("one", "two")], "qwen2", chat=True, chat_template=CHATML)
    with pytest.raises(DatasetError, match="one holds chats"):
        derive(DedupSpec, [source], tmp_path / "out", against=(str(chats),))
    with pytest.raises(DatasetError, match="would leave no document"):
        derive(DedupSpec, [source], tmp_path / "out", against=(str(source),))


def test_the_bytes_are_the_same_in_any_order_of_tasks_and_after_damage(tmp_path):
    text = words(random.Random(0), 2000)
    source = stored(tmp_path / "in", [text[i * 9 : i * 9 + 204] for i in range(60)], keep=("id",))
    derive(DedupSpec, [source], tmp_path / "straight")
    spec, chance, names = DedupSpec(sources=(str(source),), out=str(tmp_path / "out")), random.Random(0), []
    steps = Steps(spec).begin()
    while True:
        names.append(steps.work.name)
        for index in chance.sample([*range(steps.work.tasks)] * 2, 2 * steps.work.tasks):
            steps.shard(index)
        if names == ["sign", "pair", "judge-1"]:
            next((tmp_path / "out").glob(".work-*/verdicts-1-*")).write_bytes(b"")
            steps = Steps(spec).begin()
        elif steps.advance():
            break
    assert names.count("judge-1") == 2 and "judge-3" in names
    found, wanted = (contents(tmp_path / name) for name in ("out", "straight"))
    assert found | {"plan.json": b""} == wanted | {"plan.json": b""}


def test_the_command_reads_several_datasets_and_shows_matches(tmp_path):
    text = words(random.Random(0), 100)
    stored(tmp_path / "a", ["short", text, "other"])
    derive(FilterSpec, [tmp_path / "a"], tmp_path / "long", where="length > 5")
    stored(tmp_path / "b", [text[:-1], "short"])
    summary = tokenmill("dedup", tmp_path / "long", tmp_path / "b", "--out", tmp_path / "out", "--workers", "2").stdout
    assert "1 document, 99 tokens: a near copy of an earlier document" in summary
    assert "a.jsonl, line 2" in tokenmill("show", tmp_path / "out", "--removed").stdout
    assert "is sound: 2 documents" in tokenmill("verify", tmp_path / "out").stdout
