"""Finishes a dataset: sums up the parts, gathers their rejects, and writes the manifest."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import orjson

from tokenmill import layout, storage
from tokenmill.dataset.parts import Stored
from tokenmill.jobs.flags import as_flag
from tokenmill.layout import Json, Marker
from tokenmill.wording import spell
from tokenmill_worker.store.dataset import DatasetFolder
from tokenmill_worker.store.examples import carry_examples, store_own_examples
from tokenmill_worker.store.lengths import Lengths
from tokenmill_worker.store.pages import Pager
from tokenmill_worker.store.streams import Stream


def write_manifest(
    folder: DatasetFolder,
    facts: Json,
    review: Callable[["Totals"], Json | None] = lambda _: None,
    *,
    inputs: Sequence[Stored] = (),
) -> Json:
    """`facts` are the keys that no marker has. `review` may add to them, or raise and leave the dataset unfinished.

    The examples of what the steps of the `inputs` left out come along.
    """
    with Pager() as parts, Pager() as removals:
        totals = Totals(folder, parts, removals)
        facts = facts | (review(totals) or {})
        if totals.missing:
            raise folder.lacks(f"the parts of {totals.missing:,} shards that were done")
        files = facts["files"] | (_write_rejects(folder) if totals.counts["rejected"] else {})
        files |= carry_examples(folder, inputs)
        if totals.removed:
            files |= store_own_examples(folder, facts["dtype"], totals.removed_from)
        manifest = {"format": layout.FORMAT, "plan": folder.plan, **totals.to_json(), **facts, "files": files}
        manifest["parts"] = parts.paged(folder.plan, "parts")
        parts.write(folder, "parts")
        if "steps" in facts:
            gone = {name: sum(each[name] for each in totals.removed.values()) for name in ("documents", "tokens")}
            manifest["removed"] = gone | {"parts": removals.paged(folder.plan, "removed")}
            removals.write(folder, "removed")
    data = layout.dump(manifest)
    folder.check_owner()
    # Exclusive, so that a late worker of an old plan cannot replace a newer plan's manifest.
    if not storage.write(folder.path(layout.MANIFEST), data, exclusive=True):
        folder.check_owner()
        folder.update(layout.MANIFEST, data)
    folder.sweep()
    return manifest


def read_rejects(folder: DatasetFolder, *, past_gaps: bool = False) -> Iterator[tuple[Json, Json, Json]]:
    """Each reject as `rejected.jsonl` has it, as its part has it, and its shard.

    They end at the first shard that is not done, since the lines of later ones are unknown.
    """
    expected = 0
    for shard, lines_before, marker in _parts(folder):
        if marker.shard != expected and not past_gaps:
            return
        expected += marker.last
        if marker.rejected:
            with storage.open_read(folder.part(marker.name, layout.REJECTS)) as file:
                for reject in map(orjson.loads, file):
                    folder.tick()
                    source = shard["slices"][reject["slice"]]["location"]
                    line = reject["line"] + (0 if reject["slice"] else lines_before)
                    yield {"file": source, "line": line, "reason": reject["reason"]}, reject, shard


class Totals:
    """The sums of the shards that are done. `parts` lists those with documents, and `removals` those that lost some."""

    def __init__(self, folder: DatasetFolder, parts: Pager | None = None, removals: Pager | None = None) -> None:
        self.counts: Counter[str] = Counter()
        # Shards that are not done.
        self.missing = layout.count_rows(folder.read_plan().shards)
        # For each reason, the `documents` and `tokens` that went.
        self.removed: dict[str, Counter[str]] = {}
        # For each reason, the shard and number of the parts that lost some.
        self.removed_from: dict[str, list[tuple[int, int]]] = {}
        # In the order of the parts, so that columns keep that of the records.
        self._schemas: dict[str | None, None] = {}
        self._integer_bits: Counter[str] = Counter()
        self._lengths = Lengths()
        self._engines: set[str] = set()
        self._fallback_reason: str | None = None
        for _, lines_before, marker in _parts(folder):
            self.counts.update({name: getattr(marker, name) for name in layout.COUNTS})
            self.missing -= marker.last
            self._lengths.merge(marker.lengths)
            self._engines.add(marker.engine)
            self._fallback_reason = self._fallback_reason or marker.fallback_reason
            self._schemas.setdefault(marker.schema)
            self._integer_bits |= Counter(marker.integer_bits)
            for reason, gone in marker.removed.items():
                self.removed.setdefault(reason, Counter()).update(gone)
                self.removed_from.setdefault(reason, []).append((marker.shard, marker.number))
            if removals and marker.removed:
                row = {name: getattr(marker, name) for name in ("shard", "number", "documents")}
                removals.add(row | {"removed": sum(gone["documents"] for gone in marker.removed.values())})
            if parts and marker.documents:
                names = ("name", "shard", "number", "documents", "tokens")
                parts.add({name: getattr(marker, name) for name in names} | {"lines_before": lines_before})

    def to_json(self) -> Json:
        return {
            **self.counts,
            "bytes_per_token": round(self.counts["text_bytes"] / (self.counts["tokens"] or 1), 3),
            "lengths": self._lengths.summary(),
            "engine": "mixed" if len(self._engines) > 1 else min(self._engines),
            "fallback_reason": self._fallback_reason,
            "schema": self._schema(),
            "integer_bits": dict(self._integer_bits),
        }

    def column_names(self) -> list[str]:
        if (schema := self._schema()) is None:
            return []
        from tokenmill.dataset.columns import read_schema

        return list(read_schema(schema).names)

    def _schema(self) -> str | None:
        schemas = list(filter(None, self._schemas))
        if len(schemas) < 2:
            return min(schemas, default=None)
        from tokenmill.dataset.columns import common_schema, read_schema, schema_text

        return schema_text(common_schema(map(read_schema, schemas), self._integer_bits))


def _write_rejects(folder: DatasetFolder) -> Json:
    with ExitStack() as stack:
        stream = Stream(stack, folder.path(layout.REJECTED))
        for row, _, _ in read_rejects(folder):
            row["reason"] = spell(row["reason"], as_flag)
            stream.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
        stored = stream.finish()
        # The last moment before the file appears.
        folder.check_owner()
    return {layout.REJECTED: stored}


def _parts(folder: DatasetFolder) -> Iterator[tuple[Json, int, Marker]]:
    """Each part of the done shards, with its shard's row and the lines of its first file that precede the shard."""
    rows = enumerate(layout.read_rows(folder.location, folder.read_plan().shards))
    lines = 0
    for markers in folder.done_shards():
        row = next(row for index, row in rows if index == markers[0].shard)
        lines_before = lines if row["slices"] and row["slices"][0]["start"] else 0
        for marker in markers:
            yield row, lines_before, marker
        lines = markers[-1].lines + (lines_before if len(row["slices"]) == 1 else 0)
