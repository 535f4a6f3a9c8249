"""The last step: sum up the parts, gather their rejects, and write the manifest."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice

import orjson

from tokenmill import layout, storage
from tokenmill.errors import DatasetError
from tokenmill.jobs import DatasetSpec, ExportSpec
from tokenmill.layout import Json, Marker
from tokenmill_worker.readers import Reject
from tokenmill_worker.steps import Context
from tokenmill_worker.steps.tokenize import inputs
from tokenmill_worker.store.folder import Folder
from tokenmill_worker.store.lengths import Lengths
from tokenmill_worker.store.pages import Pager
from tokenmill_worker.store.streams import Stream


def finish(spec: DatasetSpec, state: Json, context: Context) -> Json:
    """Returns the manifest. Under "job" it has what is true of this run only, and under "export" any export."""
    folder = Folder(state["folder"], state["plan"], context.tick)
    job: Json = {"resumed_bytes": state["resumed"]}
    if spec.count:
        totals = _gather(folder, spec)
        folder.discard()
        return {"format": layout.FORMAT, **totals, **state["facts"], "parts": [], "job": job}
    result = write_manifest(folder, state["facts"], spec) | {"job": job}
    if spec.format != "npy":
        from tokenmill_worker.steps.export import run_whole

        out = storage.join(folder.location, spec.format)
        # With `--append-eos` the manifest names the token.
        token = None if spec.append_eos else spec.eos_token
        export = ExportSpec(
            source=folder.location, out=out, format=spec.format, eos_token=token, overwrite=spec.overwrite
        )
        result["export"] = run_whole(export, context)
    return result


def write_manifest(folder: Folder, facts: Json, spec: DatasetSpec | None = None) -> Json:
    with Pager() as parts:
        with ExitStack() as stack:
            rejected = _RejectedFile(stack, folder)
            totals = _gather(folder, spec, parts, rejected)
            files = facts["files"] | rejected.finish()
            # The last moment before `rejected.jsonl` appears.
            folder.read_plan()
        manifest = {"format": layout.FORMAT, "plan": folder.plan, **totals, **facts, "files": files}
        manifest["parts"] = parts.write(folder, "parts")
    folder.sweep()
    folder.read_plan()
    data = layout.dump(manifest)
    # Exclusive, so that a late worker of an old plan cannot replace a newer plan's manifest.
    if not storage.write(storage.join(folder.location, layout.MANIFEST), data, exclusive=True):
        folder.read_plan()
        folder.update(layout.MANIFEST, data)
    folder.read_plan()
    return manifest


def stored_rejects(location: str) -> Iterator[Json]:
    """The rows that `rejected.jsonl` will have, up to the first shard that is not done: later lines are unknown."""
    if (plan := layout.read_plan(location)) is None:
        return
    folder, expected = Folder(location, plan.id), 0
    for row, lines_before, marker in _parts(folder, plan):
        if marker.shard != expected:
            return
        expected += marker.last
        if marker.rejected:
            yield from _placed_rejects(folder, row, lines_before, marker)


def _gather(
    folder: Folder, spec: DatasetSpec | None, parts: Pager | None = None, rejected: "_RejectedFile | None" = None
) -> Json:
    plan = folder.read_plan()
    tally = _Tally()
    for row, lines_before, marker in _parts(folder, plan):
        allowed = spec.max_rejects - tally.counts["rejected"] if spec else 0
        if spec and marker.rejected > allowed:
            reject = next(islice(_rejects(folder, marker), allowed, None))
            raise inputs.too_many_rejects(spec, inputs.load_shard(spec, row), reject)
        tally.add(marker)
        if rejected and marker.rejected:
            rejected.add(_placed_rejects(folder, row, lines_before, marker))
        if parts and marker.documents:
            names = ("name", "shard", "number", "documents", "tokens")
            parts.add({name: getattr(marker, name) for name in names} | {"lines_before": lines_before})
    if missing := layout.count_rows(plan.shards) - tally.shards:
        folder.read_plan()
        if spec:
            folder.check_engine(spec.engine)
        raise DatasetError(
            f"{storage.redact(folder.location)} lacks the parts of {missing:,} shards that were done. "
            "Run the same command again to write them."
        )
    return tally.to_json()


def _parts(folder: Folder, plan: layout.Plan) -> Iterator[tuple[Json, int, Marker]]:
    """Each part of the done shards, with its shard's row and the lines of its first file that precede the shard."""
    rows = enumerate(layout.read_rows(folder.location, plan.shards))
    lines = 0
    for markers in folder.done_shards():
        row = next(row for index, row in rows if index == markers[0].shard)
        lines_before = lines if row["slices"][0]["start"] else 0
        for marker in markers:
            yield row, lines_before, marker
        lines = markers[-1].lines + (lines_before if len(row["slices"]) == 1 else 0)


def _rejects(folder: Folder, marker: Marker) -> Iterator[Reject]:
    with storage.open_read(folder.part(marker.name, layout.REJECTS)) as file:
        for line in file:
            folder.tick()
            yield Reject(**orjson.loads(line))


def _placed_rejects(folder: Folder, shard: Json, lines_before: int, marker: Marker) -> Iterator[Json]:
    for reject in _rejects(folder, marker):
        line = reject.line + (lines_before if reject.slice == 0 else 0)
        yield {"file": shard["slices"][reject.slice]["location"], "line": line, "reason": reject.reason}


class _RejectedFile:
    """`rejected.jsonl`, which exists only if there is a reject."""

    def __init__(self, stack: ExitStack, folder: Folder) -> None:
        self._open = partial(Stream, stack, storage.join(folder.location, layout.REJECTED))
        self._stream: Stream | None = None

    def add(self, rows: Iterator[Json]) -> None:
        self._stream = self._stream or self._open()
        for row in rows:
            self._stream.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))

    def finish(self) -> Json:
        return {layout.REJECTED: self._stream.finish()} if self._stream else {}


class _Tally:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.shards = 0
        self._lengths = Lengths()
        self._engines: set[str] = set()
        self._fallback_reason: str | None = None

    def add(self, marker: Marker) -> None:
        self.counts.update({name: getattr(marker, name) for name in layout.COUNTS})
        self.shards += marker.last
        self._lengths.merge(marker.lengths)
        self._engines.add(marker.engine)
        self._fallback_reason = self._fallback_reason or marker.fallback_reason

    def to_json(self) -> Json:
        return {
            **self.counts,
            "bytes_per_token": round(self.counts["text_bytes"] / (self.counts["tokens"] or 1), 3),
            "lengths": self._lengths.summary(),
            "engine": "mixed" if len(self._engines) > 1 else min(self._engines),
            "fallback_reason": self._fallback_reason,
        }
