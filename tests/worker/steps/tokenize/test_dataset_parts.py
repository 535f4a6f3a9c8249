"""The dataset job's names, statistics and cuts."""

import io
from itertools import pairwise
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.datasets import derive, saved, tokenize
from tokenmill import layout, open_dataset
from tokenmill.jobs import MixSpec
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.readers import Records, Reject
from tokenmill_worker.readers.records import DOCUMENT_WEIGHT
from tokenmill_worker.steps import mix
from tokenmill_worker.steps.tokenize import cutting
from tokenmill_worker.store.lengths import PERCENTILES, Lengths

numbers = st.integers(0, 10**9) | st.sampled_from([999, 1000, 9999, 10_000, 999_999, 1_000_000])


@given(st.lists(st.tuples(numbers, numbers), unique=True))
def test_file_names_sort_in_document_order(parts):
    names = [layout.part_name("0" * 16, *part) + layout.TOKENS for part in sorted(parts)]
    assert names == sorted(names)
    assert all(layout.parse_part_file(name) for name in names)


def test_other_peoples_names_are_not_ours():
    ours = layout.part_name("0" * 16, 0, 0)
    for name in ("notes.json", "train.tokens.npy", f"{ours}.tokens.npy.bak", f"my-{ours}.json", f"{ours}.txt"):
        assert layout.plan_of_file(name) is None


def test_numpy_reads_the_header_of_any_size():
    for shape in ((0,), (2**63 - 1,), (10**12, 3)):
        header = io.BytesIO(layout.npy_header("<u8", shape))
        assert np.lib.format.read_magic(header) == (1, 0)
        assert np.lib.format.read_array_header_1_0(header) == (shape, False, np.dtype("<u8"))
        assert header.tell() == layout.NPY_HEADER_SIZE


@given(st.lists(st.lists(st.integers(0, 300) | st.integers(0, 10**7), max_size=50), min_size=1).filter(any))
def test_summed_lengths_agree_with_numpy(parts):
    total = Lengths()
    for part in parts:
        lengths = Lengths()
        lengths.add(np.array(part, np.uint64))
        total.merge(lengths.to_json())
    everything = [length for part in parts for length in part]
    summary = total.summary()
    assert (summary["min"], summary["max"]) == (min(everything), max(everything))
    for percent in PERCENTILES:
        exact = np.percentile(everything, percent, method="inverted_cdf")
        assert exact <= summary[f"p{percent}"] <= (exact if exact < 256 else exact * 1.01)
    for row in summary["histogram"]:
        assert row["documents"] == sum(row["from"] <= length <= row["to"] for length in everything)
    assert sum(row["documents"] for row in summary["histogram"]) == len(everything)


def batch(sizes: list[int | None], first_line: int) -> Records:
    """A document of each size, and a reject for each None."""
    lines = list(enumerate(sizes, first_line))
    good = [(line, size) for line, size in lines if size is not None]
    return Records(
        texts=TextBatch.of([b"x" * size for _, size in good]),
        slices=np.zeros(len(good), np.uint32),
        lines=np.array([line for line, _ in good], np.uint64),
        rejects=[Reject(0, line, "bad") for line, size in lines if size is None],
        lines_read={},
        size=0,
        progress=0,
    )


@given(
    st.lists(st.none() | st.integers(0, 80), max_size=60),
    st.sets(st.integers(0, 60)),
    st.none() | st.integers(1, 200),
    st.integers(1, 20),
)
def test_parts_do_not_depend_on_batches(sizes, edges, limit, most):
    expected, number, filled, held = {}, 0, 0, 0
    for line, size in enumerate(sizes):
        if size is not None:
            if held == most or (limit and filled >= limit):
                number, filled, held = number + 1, 0, 0
            filled, held = filled + size + DOCUMENT_WEIGHT, held + 1
        expected[line] = number, size

    found = {}
    batches = (batch(sizes[start:stop], start) for start, stop in pairwise([0, *sorted(edges), 60]))
    with patch.object(cutting, "PART_DOCUMENTS", most):
        pieces = list(cutting.cut_parts(batches, limit))
    for number, records in pieces:
        found |= {line: (number, len(records.texts.text(i))) for i, line in enumerate(records.lines.tolist())}
        found |= {reject.line: (number, None) for reject in records.rejects}
    assert found == expected


def test_no_part_of_a_dataset_or_a_mix_holds_too_many_documents(tmp_path, monkeypatch):
    for module in (cutting, mix):
        monkeypatch.setattr(module, "PART_DOCUMENTS", 40)
    path = saved(tmp_path / "a.txt", b"a\n" * 100)
    tokenize(path, tmp_path / "lines", split_text="line")
    derive(MixSpec, [tmp_path / "lines"], tmp_path / "mixed", tokens=200, max_epochs=2)
    lines, mixed = open_dataset(tmp_path / "lines"), open_dataset(tmp_path / "mixed")
    assert [part.documents for part in lines.parts] == [40, 40, 20] and lines.source(99) == (path, 100)
    assert [part.documents for part in mixed.parts] == [40] * 5
