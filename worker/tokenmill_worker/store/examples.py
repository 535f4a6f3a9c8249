"""Stores the examples of what each step left out: the folder's own step, and all that came before it."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec

from tokenmill import layout
from tokenmill.dataset.examples import choose_examples, has_examples, step_examples
from tokenmill.dataset.parts import Stored
from tokenmill.errors import NotFoundError
from tokenmill.layout import Json
from tokenmill_worker.store.dataset import DatasetFolder


def store_own_examples(folder: DatasetFolder, dtype: str, removals: Mapping[str, Sequence[tuple[int, int]]]) -> Json:
    """`removals` has the shard and number of each reason's parts. Returns the entry in the manifest's `files`."""
    stored = Stored(folder.location, folder.read_plan(), {"dtype": dtype})
    parts = {name: stored.part(shard=name[0], number=name[1]) for names in removals.values() for name in names}
    by_reason = {reason: [parts[name] for name in names] for reason, names in removals.items()}
    return _store(folder, folder.plan, choose_examples(by_reason, tick=folder.tick))


def carry_examples(folder: DatasetFolder, inputs: Iterable[Stored]) -> Json:
    """Returns their entries in the manifest's `files`."""
    files: Json = {}
    for stored in inputs:
        for step in filter(has_examples, stored.steps):
            if layout.examples_path(folder.plan, step["plan"]) in files:
                continue
            try:
                examples = step_examples(stored, step)
            except NotFoundError:
                # A user may have deleted `rejected.jsonl`, or the examples themselves. No document is lost by that.
                continue
            if examples:
                files |= _store(folder, step["plan"], examples)
    return files


def _store(folder: DatasetFolder, step: str, examples: Json) -> Json:
    return folder.store_file(layout.examples_path(folder.plan, step), msgspec.json.encode(examples) + b"\n")
