"""After the last shard: hold the rejects to their limit, and finish the dataset."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from tokenmill import layout
from tokenmill.errors import InputError
from tokenmill.jobs import DatasetSpec
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.readers import Reject
from tokenmill_worker.steps.tokenize import inputs
from tokenmill_worker.store.dataset import DatasetFolder
from tokenmill_worker.store.manifest import Totals, read_rejects, write_manifest


def finish(spec: DatasetSpec, folder: DatasetFolder, facts: Json) -> Json:
    """Returns the manifest."""
    if not spec.count:
        return write_manifest(folder, facts, partial(_review, spec, folder, facts))
    totals = Totals(folder)
    try:
        _check(spec, folder, totals)
        if totals.missing:
            raise folder.lacks(f"the counts of {totals.missing:,} shards that were done")
    finally:
        folder.remove_tree(folder.location)
    return {"format": layout.FORMAT, **totals.to_json(), **facts, "parts": []}


def stored_rejects(location: str) -> Iterator[Json]:
    """The rows of `rejected.jsonl` that are known so far."""
    if plan := layout.read_plan(location):
        yield from (row for row, _, _ in read_rejects(DatasetFolder(location, plan.id)))


def _review(spec: DatasetSpec, folder: DatasetFolder, facts: Json, totals: Totals) -> Json:
    _check(spec, folder, totals)
    if "steps" not in facts:
        # With `keep="*"`, and for WET files, only the records have shown which columns there are.
        return {"kept": list(dict.fromkeys([*totals.column_names(), *facts["kept"]]))}
    *earlier, step = facts["steps"]
    return {"steps": [*earlier, step | {name: totals.counts[name] for name in ("documents", "tokens")}]}


def _check(spec: DatasetSpec, folder: DatasetFolder, totals: Totals) -> None:
    rejected, usable = totals.counts["rejected"], totals.counts["documents"]
    if rejected > spec.max_rejects or (rejected and not usable and not totals.missing):
        rejects = read_rejects(folder, past_gaps=True)
        _, reject, shard = next(islice(rejects, spec.max_rejects if usable else 0, None))
        folder.set_failed(True)
        raise inputs.too_many_rejects(spec, inputs.load_shard(spec, shard), Reject(**reject), alike=not usable)
    if totals.missing:
        folder.check_engine(spec.engine)
    elif totals.counts["dropped"] and not usable:
        folder.set_failed(True)
        raise _all_dropped(spec, totals)


def _all_dropped(spec: DatasetSpec, totals: Totals) -> InputError:
    dropped, thumbs_down, cut_to_nothing = (
        totals.counts[name] for name in ("dropped", "thumbs_down", "cut_to_nothing")
    )
    limit = option("max_length", spec.max_length)
    causes = {
        f"longer than {limit}": dropped - thumbs_down - cut_to_nothing,
        f"left with nothing to learn by {limit}": cut_to_nothing,
        "labelled false": thumbs_down,
    }
    found = "; ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
    advice = "Give rows with answers to learn." if dropped == thumbs_down else f"Raise {option('max_length')}."
    return InputError(f"Every document was dropped ({found}). {advice}")
