"""No spelling of `out` lets `overwrite` destroy an input."""

from pathlib import Path

import pytest

from tests.support.datasets import contents, derive, documents, export, jsonl, sentences, tokenize
from tokenmill import storage
from tokenmill.errors import InputError, UsageError
from tokenmill.jobs import DecontaminateSpec, DedupSpec, FilterSpec, MixSpec


@pytest.fixture
def alias(out: str) -> str:
    """Another spelling of `out`, which holds a dataset with a rejected record and an export. `out-2` holds another."""
    storage.write(f"{out}.jsonl", jsonl([*sentences(5), {"other": 1}]))
    tokenize(f"{out}.jsonl", out, max_rejects=1, keep=("text",), format="parquet")
    tokenize(f"{out}.jsonl", f"{out}-2", max_rejects=1)
    if storage.is_remote(out):
        return out.replace("/out", "//out")
    Path(f"{out}-link").symlink_to(out)
    return f"{out}-link"


def test_a_dataset_is_never_its_own_output(out: str, alias: str) -> None:
    before = contents(out)
    for source, target in ((out, alias), (alias, out)):
        for kind, sources, options in (
            (FilterSpec, [source], {"where": "length > 0"}),
            (MixSpec, [f"{out}-2", source], {}),
            (DedupSpec, [f"{out}-2"], {"against": (source,)}),
            (DecontaminateSpec, [f"{out}-2"], {"against": (source,)}),
        ):
            with pytest.raises(UsageError, match="is an input"):
                derive(kind, sources, target, overwrite=True, **options)
        with pytest.raises(InputError, match="is an input"):
            tokenize(source, target, overwrite=True)
    assert contents(out) == before
    export(alias, out, "raw", overwrite=True)
    assert before.items() <= contents(out).items()


def test_a_file_that_goes_with_the_old_dataset_is_refused_as_an_input(out: str, alias: str) -> None:
    before = contents(out)
    tables = [name for name in before if name.endswith(".parquet")]
    assert {name.partition("/")[0] for name in tables} == {"shards", "parquet"}
    for name in ("rejected.jsonl", *tables):
        with pytest.raises(UsageError, match=f"{name} is an input, and would be removed"):
            tokenize(f"{out}/{name}", alias, overwrite=True)
    assert contents(out) == before


def test_the_users_own_files_in_the_folder_may_be_inputs(out: str, alias: str) -> None:
    own = [f"{out}/{name}" for name in ("mine.jsonl", "shards/mine.jsonl", "parquet/mine.jsonl")]
    for location in own:
        storage.write(location, jsonl(["Hello"]))
    tokenize(own, out, overwrite=True)
    assert documents(out) == [[15496]] * 3 and all(map(storage.exists, own))
