"""A dataset's plan: its id, how it takes a folder, and how it differs from the plan that is there."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, zip_longest

import msgspec
from msgspec.structs import asdict
from xxhash import xxh3_64_hexdigest

from tokenmill import layout
from tokenmill.errors import NotFoundError
from tokenmill.jobs import is_earlier
from tokenmill.layout import Json, Plan
from tokenmill.wording import option
from tokenmill_worker.store import OUTPUT_VERSION
from tokenmill_worker.store.dataset import DatasetFolder
from tokenmill_worker.store.overwriting import check_inputs_stay
from tokenmill_worker.store.pages import Pager

_ADDING = "A finished dataset never changes: tokenize the new files alone, and join both datasets with `tokenmill mix`"
# A late worker outlives no more overwrites than this.
_REMEMBERED_PLANS = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft:
    """A plan that is not in storage yet."""

    options: Json
    fingerprint: str
    hub: str | None = None
    date: str | None = None
    run: str
    size: int
    shards: Pager

    def claim(self, location: str, *, overwrite: bool, tick: Callable[[], None]) -> tuple[DatasetFolder, Plan]:
        old = layout.read_plan(location)
        # A resume on a later day keeps the first day's date.
        resumes = old and self._id(old.date) == old.id and not (overwrite and is_earlier(old.run, self.run))
        date = old.date if old and resumes else self.date
        folder = DatasetFolder(location, self._id(date), tick)

        def describe() -> Json:
            if old:
                check_inputs_stay(self._inputs(tick), location, old.id)
            plan = Plan(
                id=folder.plan,
                options=self.options,
                fingerprint=self.fingerprint,
                hub=self.hub,
                output_version=OUTPUT_VERSION,
                date=date,
                run=self.run,
                replaced=[*old.replaced, old.id][-_REMEMBERED_PLANS:] if old else [],
                size=self.size,
                shards=self.shards.paged(folder.plan, "shards"),
            )
            return asdict(plan)

        record = folder.claim(self.run, describe, lambda other: _difference(location, Plan(**other), self), overwrite)
        self.shards.write(folder, "shards")
        folder.set_failed(False)
        return folder, Plan(**record)

    def _inputs(self, tick: Callable[[], None]) -> Iterator[str]:
        for shard in self.shards.rows():
            tick()
            yield from (piece["location"] for piece in shard["slices"])

    def _id(self, date: str | None) -> str:
        facts = [self.options, self.fingerprint, OUTPUT_VERSION, date, self.shards.hash.hexdigest()]
        return xxh3_64_hexdigest(msgspec.json.encode(facts))


def _difference(location: str, old: Plan, new: Draft) -> str:
    if old.output_version != OUTPUT_VERSION:
        return "another release of tokenmill wrote it. If it is finished, it can be read and exported as it is"
    if old.fingerprint != new.fingerprint:
        return f"its model has fingerprint {old.fingerprint}, and this one {new.fingerprint}"
    if old.options.get("step") != new.options.get("step"):
        return f"it was made by `{old.options.get('step', 'tokenize')}`"
    if old.options.get("datasets") != new.options.get("datasets"):
        return "it was made from other datasets"
    if old.options.get("weights") != new.options.get("weights"):
        return "it was made with other weights"
    if "documents" in old.options | new.options:
        return "it was made from other documents, or with other options"
    for name in old.options | new.options:
        before, now = old.options.get(name), new.options.get(name)
        if before != now:
            return _option_difference(name, before, now)
    with suppress(NotFoundError):  # Its run may have stopped before it stored the list.
        return _input_difference(location, old, new)
    return "its inputs differ"


def _option_difference(name: str, before: object, now: object) -> str:
    if name == "eos":
        return f"{option('append_eos')} or {option('eos_token')} differs"
    if name == "add_special":
        return f"{option(name, False)} differs"
    if name in ("chat_template", "template_vars"):
        return f"{option(name)} differs"
    return f"{option(name)} was {before!r} and is {now!r}"


def _input_difference(location: str, old: Plan, new: Draft) -> str:
    for before, now in zip_longest(_inputs(layout.read_rows(location, old.shards)), _inputs(new.shards.rows())):
        if before == now:
            continue
        if before and now and before[0] == now[0]:
            return f"{now[0]} has changed since it was planned"
        if now and all(now[0] != each[0] for each in _inputs(layout.read_rows(location, old.shards))):
            return f"{now[0]} is a new input. {_ADDING}"
        if before and all(before[0] != each[0] for each in _inputs(new.shards.rows())):
            return f"{before[0]} is no longer an input"
        return f"{(now or before)[0]} has another place among the inputs"
    return "its inputs were cut into other shards"


def _inputs(shards: Iterable[Json]) -> Iterator[tuple[str, int, str]]:
    versions = ((each["location"], each["size"], each["version"]) for shard in shards for each in shard["slices"])
    return (version for version, _ in groupby(versions))
