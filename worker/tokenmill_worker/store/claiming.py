"""Gives an output folder to a plan: a new one, the one that it already holds, or one that overwrites another."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, zip_longest

import msgspec
from xxhash import xxh3_64_hexdigest

from tokenmill import layout, storage
from tokenmill.errors import DatasetError
from tokenmill.layout import Json, Plan
from tokenmill_worker.store.folder import Folder
from tokenmill_worker.store.pages import Pager

# In messages, an option goes by its flag.
_FLAGS = {"add_special": "--no-add-special", "template_vars": "--template-var", "eos": "--append-eos or --eos-token"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft:
    """A plan that is not in storage yet."""

    options: Json
    fingerprint: str
    output_version: int
    date: str | None
    run: str
    size: int
    shards: Pager

    def id(self, date: str | None) -> str:
        facts = [self.options, self.fingerprint, self.output_version, date, self.shards.hash.hexdigest()]
        return xxh3_64_hexdigest(msgspec.json.encode(facts))

    def matches(self, plan: Plan) -> bool:
        """A resume on a later day keeps the first day's date."""
        return self.id(plan.date) == plan.id


def claim(location: str, draft: Draft, *, overwrite: bool, tick: Callable[[], None]) -> tuple[Folder, Plan]:
    old = layout.read_plan(location)
    if old is None:
        _check_vacant(location, draft, overwrite)
    elif draft.matches(old) and (not overwrite or old.run == draft.run):
        folder = Folder(location, old.id, tick)
        draft.shards.write(folder, "shards")
        folder.set_failed(False)
        return folder, old
    elif Folder(location, old.id).is_false_start():
        # The user has mended an option or the input, as the error told them to.
        overwrite = True
    elif not overwrite:
        raise DatasetError(
            f"{storage.redact(location)} holds another plan: {_difference(location, old, draft)}. "
            "Use another --out, or give --overwrite to start again."
        )
    folder = Folder(location, draft.id(draft.date), tick)
    if overwrite:
        folder.remove_files()
    if old:
        from tokenmill_worker.steps.export_folder import remove_exports

        remove_exports(location, old.id)
    plan = Plan(
        id=folder.plan,
        options=draft.options,
        fingerprint=draft.fingerprint,
        output_version=draft.output_version,
        date=draft.date,
        run=draft.run,
        size=draft.size,
        shards=draft.shards.write(folder, "shards"),
    )
    if not storage.write(storage.join(location, layout.PLAN), layout.dump(plan), exclusive=old is None):
        if layout.read_plan(location) is None:
            raise layout.not_ours(storage.join(location, layout.PLAN))
        # Another run got there first.
        return claim(location, draft, overwrite=overwrite, tick=tick)
    if overwrite:
        folder.sweep()
        storage.remove(storage.join(location, layout.AUDIT_FAILURE))
    return folder, plan


def _check_vacant(location: str, draft: Draft, overwrite: bool) -> None:
    """Without a plan, a file that has one of our names is somebody else's, unless a manifest vouches for it."""
    names = (layout.MANIFEST, layout.REJECTED, layout.AUDIT_FAILURE)
    taken = [name for name in names if storage.exists(storage.join(location, name))]
    if not taken or layout.read_plan(location):
        return
    manifest = layout.read_manifest(location)
    if manifest is None or not (overwrite or manifest["plan"] == draft.id(draft.date)):
        raise DatasetError(
            f"{storage.redact(location)} has a {taken[0]} but no {layout.PLAN}. Move it away, or use another --out."
        )


def _difference(location: str, old: Plan, new: Draft) -> str:
    if old.fingerprint != new.fingerprint:
        return f"its model has fingerprint {old.fingerprint}, and this one {new.fingerprint}"
    if old.output_version != new.output_version:
        return f"its release of tokenmill has output version {old.output_version}, and this one {new.output_version}"
    if "documents" in old.options | new.options:
        return "it was made from other documents, or with other options"
    for name in old.options | new.options:
        before, now = old.options.get(name), new.options.get(name)
        if before != now:
            flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
            return f"{flag} differs" if name in (*_FLAGS, "chat_template") else f"{flag} was {before!r} and is {now!r}"
    for before, now in zip_longest(_inputs(layout.read_rows(location, old.shards)), _inputs(new.shards.rows())):
        if before == now:
            continue
        if before and now and before[0] == now[0]:
            return f"{now[0]} has changed since it was planned"
        if now and all(now[0] != each[0] for each in _inputs(layout.read_rows(location, old.shards))):
            return f"{now[0]} is a new input"
        if before and all(before[0] != each[0] for each in _inputs(new.shards.rows())):
            return f"{before[0]} is no longer an input"
        return f"{(now or before)[0]} has another place among the inputs"
    return "its inputs were cut into other shards"


def _inputs(shards: Iterable[Json]) -> Iterator[tuple[str, int, str]]:
    versions = ((each["location"], each["size"], each["version"]) for shard in shards for each in shard["slices"])
    return (version for version, _ in groupby(versions))
