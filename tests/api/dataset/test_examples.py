"""Examples of what each step left out."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.datasets import contents, derive, jsonl, saved, tokenize
from tokenmill import layout, open_dataset
from tokenmill.cli import main
from tokenmill.dataset.examples import even_places, spread, step_examples
from tokenmill.dataset.verify import find_faults
from tokenmill.errors import DatasetError
from tokenmill.jobs import DedupSpec, FilterSpec, MixSpec

SPAM = "Buy cheap watches now, at the very best price in town"
RELEASED = Path(__file__).parents[2] / "data" / "release-0.2.0"


def examples(folder: Path) -> list[dict[str, list[dict]] | None]:
    [stored] = open_dataset(folder).stored
    return [step_examples(stored, step) for step in stored.steps]


@given(st.lists(st.integers(0, 15), max_size=60), st.integers(0, 12))
def test_as_many_as_may_be_are_chosen_and_no_kind_twice(kinds: list[int], count: int) -> None:
    chosen = [kinds[at] for at in spread(even_places(len(kinds)), count, np.array(kinds))]
    assert len(chosen) == len(set(chosen)) == min(count, len(set(kinds)))


@pytest.mark.parametrize("shard_size", [10**6, 1500])
def test_examples_come_from_all_over_and_repeat_no_text(tmp_path: Path, capfd, monkeypatch, shard_size: int) -> None:
    monkeypatch.setattr("tokenmill.dataset.parts.BATCH_ROWS", 64)
    texts = [SPAM if line % 20 else f"gone {line}" + " x" * (line // 20) for line in range(1, 1001)]
    rows = [{"text": text, "stays": False} for text in texts] + [{"text": "kept", "stays": True}]
    tokenize(saved(tmp_path / "in.jsonl", jsonl(rows)), tmp_path / "all", keep=("stays",), shard_size=shard_size)
    derive(FilterSpec, [tmp_path / "all"], tmp_path / "out", where="stays")

    assert main(["show", str(tmp_path / "out"), "--removed", "--json"]) == 0
    shown = json.loads(capfd.readouterr().out)
    assert len({each["text"] for each in shown}) == len(shown) == 10
    assert all(each["text"] == texts[each["source"]["line"] - 1] for each in shown)
    assert {(each["source"]["line"] - 1) // 250 for each in shown} == {0, 1, 2, 3}
    # Format 1 promises the first ten of each part.
    assert all(each.text for each in open_dataset(tmp_path / "out").removed()[:10])


def test_near_copies_of_one_post_are_one_example(tmp_path: Path) -> None:
    posts = [" ".join(f"{name}{number}" for number in range(100)) for name in ("spam", "news", "blog")]
    texts = [f"{number} {posts[0]}" for number in range(200)] + [posts[1], posts[1], posts[2], posts[2]]
    tokenize(saved(tmp_path / "in.jsonl", jsonl(texts)), tmp_path / "all")
    derive(DedupSpec, [tmp_path / "all"], tmp_path / "out")
    assert sorted(each.match.line for each in open_dataset(tmp_path / "out").removed().examples(10)) == [1, 201, 203]


def test_a_reason_that_one_part_of_many_has_is_shown(tmp_path: Path) -> None:
    rows = [{"text": f"text {line}", "a": line % 2 == 0, "b": line != 2} for line in range(1, 601)]
    tokenize(saved(tmp_path / "in.jsonl", jsonl(rows)), tmp_path / "all", keep=("a", "b"), shard_size=600)
    derive(FilterSpec, [tmp_path / "all"], tmp_path / "out", where=("a", "b"))
    chosen = open_dataset(tmp_path / "out").removed().examples(10)
    assert [each.text for each in chosen if "(b)" in each.reason] == ["text 2"] and len(chosen) == 10


def test_every_steps_examples_outlast_its_folder(tmp_path: Path) -> None:
    rows = [{"other": 1}, "short", "one two three four", "one two three four", "five six seven eight", "a " * 50]
    tokenize(saved(tmp_path / "in.jsonl", jsonl(rows)), tmp_path / "0", max_rejects=1, max_length=20)
    derive(FilterSpec, [tmp_path / "0"], tmp_path / "1", where="length > 2")
    derive(DedupSpec, [tmp_path / "1"], tmp_path / "2")
    tokenize(str(tmp_path / "2"), tmp_path / "3", "llama-spm")
    derive(MixSpec, [tmp_path / "3"], last := tmp_path / "last")
    for number in range(4):
        shutil.rmtree(tmp_path / str(number))

    rejected, filtered, copies, *others = examples(last)
    assert [(row["line"], "other" in row["reason"]) for row in rejected["rejected"]] == [(1, True)]
    assert [row["text"] for row in filtered["the condition is false"]] == ["short"]
    assert [(row["line"], row["match_line"]) for rows in copies.values() for row in rows] == [(4, 3)]
    assert others == [{}, {}]
    counts = open_dataset(last).steps[0]["counts"]
    assert (counts["rejected"], counts["dropped"]) == (1, 1)

    assert not list(find_faults(open_dataset(last)))
    damaged = last / layout.examples_path(open_dataset(last).id, open_dataset(last).steps[1]["plan"])
    damaged.write_text("{}")
    assert [location for location, _ in find_faults(open_dataset(last))] == [str(damaged)]
    with pytest.raises(DatasetError, match="is damaged"):
        examples(last)
    tokenize(saved(tmp_path / "in.jsonl", jsonl(["new"])), last, overwrite=True)
    assert not contents(last, ".examples")


def test_running_a_step_again_restores_its_examples(tmp_path: Path) -> None:
    derive(FilterSpec, [RELEASED / "curated"], tmp_path, where="_line % 2 = 0")
    before = contents(tmp_path, layout.EXAMPLES)
    assert len(before) == 2
    for name in before:
        (tmp_path / name).unlink()
        derive(FilterSpec, [RELEASED / "curated"], tmp_path, where="_line % 2 = 0")
        assert contents(tmp_path, layout.EXAMPLES) == before


def test_an_older_datasets_last_step_has_examples_and_hands_them_on(tmp_path: Path) -> None:
    expected = {each.text for each in open_dataset(RELEASED / "curated").removed()}
    derive(MixSpec, [RELEASED / "curated"], tmp_path)
    for folder in (RELEASED / "curated", tmp_path):
        assert {row["text"] for rows in examples(folder)[2].values() for row in rows} == expected != set()
