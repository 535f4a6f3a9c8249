"""The first step: cut the inputs into shards, claim the folder, and find what an earlier run finished."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import NamedTuple

from tokenmill import layout, storage
from tokenmill.errors import InputError
from tokenmill.jobs import DatasetSpec
from tokenmill.layout import Json
from tokenmill_worker import readers
from tokenmill_worker.steps import Context, Counts, Phase
from tokenmill_worker.steps.tokenize import inputs, splitting
from tokenmill_worker.steps.tokenize.datasets import InputDatasets, named_datasets
from tokenmill_worker.steps.tokenize.encoding import Encoder
from tokenmill_worker.steps.tokenize.options import check_options
from tokenmill_worker.steps.tokenize.shard import count_parts
from tokenmill_worker.store.dataset import DatasetFolder
from tokenmill_worker.store.examples import carry_examples
from tokenmill_worker.store.folder import scratch_location
from tokenmill_worker.store.pages import Pager
from tokenmill_worker.store.plans import Draft
from tokenmill_worker.tokenizer import ModelTokenizer

# The manifest counts every skipped file, and names this many.
NAMED_SKIPS = 20


class Drafted(NamedTuple):
    """A job as it is known before anything is written."""

    plan: Draft
    tokenizer: ModelTokenizer
    encoder: Encoder
    today: str
    # The manifest's account of skipped files.
    skipped: Json
    datasets: InputDatasets | None


@contextmanager
def drafted(spec: DatasetSpec, context: Context) -> Iterator[Drafted]:
    """Check the options, and list the inputs. The plan must claim its folder within the block."""
    check_options(spec)
    folders = named_datasets(spec, spec.out)
    datasets = InputDatasets(spec, folders) if folders else None
    today = date.today().isoformat()
    with Pager() as shards:
        size, skipped = _cut_shards(spec, datasets, shards, context)
        context.expect(shards.count)
        tokenizer = context.tokenizer.overridden(spec.overrides)
        encoder = Encoder(spec, tokenizer, today)
        _check_delimiter(spec, tokenizer, encoder)
        plan = Draft(
            options=_settled_options(spec, encoder),
            fingerprint=tokenizer.fingerprint,
            hub=tokenizer.model.hub,
            date=today if encoder.chats and encoder.chats.uses_date else None,
            run=spec.run,
            size=size,
            shards=shards,
        )
        yield Drafted(plan, tokenizer, encoder, today, skipped, datasets)


def begin(spec: DatasetSpec, drafted: Drafted, folder: DatasetFolder, plan: layout.Plan) -> tuple[Phase, Json]:
    """In a folder that the plan has claimed: the phase that tokenizes, and what later calls must know."""
    encoder, shards = drafted.encoder, drafted.plan.shards.count
    folder.check_engine(encoder.engine.name)
    done, totals = _find_done(folder, plan)
    if len(done) < shards:
        folder.reopen()
    facts = {
        **describe(folder, drafted.tokenizer, spec.model, encoder.prefix, encoder.suffix, with_pieces=not spec.count),
        "mask": spec.chat,
        "has_text": True,
        "kept": list(inputs.read_options(spec).keep),
        "input_bytes": plan.size,
        "skipped": drafted.skipped,
    }
    if drafted.datasets:
        facts |= drafted.datasets.facts(plan, facts["model"])
        facts["files"] |= {} if spec.count else carry_examples(folder, drafted.datasets.stored)
    if spec.overlong == "split":
        facts["kept"] = list(dict.fromkeys([*facts["kept"], *splitting.COLUMNS]))
    if encoder.chats:
        facts["vocabulary"]["template_lines"] = encoder.chats.template_lines()
        facts["vocabulary"]["chat_template"] = encoder.chats.other_template
    phase = Phase(
        name="tokenize",
        needs="vocabulary",
        max_rejects=spec.max_rejects,
        key=plan.id,
        tasks=shards,
        done=done,
        size=plan.size,
        totals=totals,
    )
    return phase, {
        "folder": folder.location,
        "date": drafted.today,
        "facts": facts,
        "resumed": totals.size,
        "schema": drafted.datasets.schema() if drafted.datasets else None,
    }


def describe(
    folder: DatasetFolder,
    tokenizer: ModelTokenizer,
    name: str,
    prefix: list[int],
    suffix: list[int],
    *,
    with_pieces: bool = True,
) -> Json:
    """Store the vocabulary's pieces, and return what the manifest says about the model."""
    vocabulary = tokenizer.vocabulary
    spellings = {str(token): vocabulary.spell(token) for token in prefix + suffix}
    pieces = vocabulary.pieces.stored
    return {
        "dtype": vocabulary.dtype.name,
        "model": storage.redact(name),
        "fingerprint": tokenizer.fingerprint,
        "vocabulary": {
            "size": vocabulary.size,
            "bos": vocabulary.bos,
            "eos": vocabulary.eos,
            "spellings": spellings,
            "adds_space": vocabulary.adds_space,
            "library": tokenizer.reference.name,
            "hub": tokenizer.model.hub,
        },
        "prefix": prefix,
        "suffix": suffix,
        "files": folder.store_pieces(pieces) if with_pieces else {},
    }


def _check_delimiter(spec: DatasetSpec, tokenizer: ModelTokenizer, encoder: Encoder) -> None:
    """A token that only the export needs is checked now too, before the long work."""
    if spec.format:
        from tokenmill_worker.exporters import EXPORTERS

        place = EXPORTERS[spec.format].delimiter
        is_stored = encoder.suffix or (place == "before" and encoder.prefix)
        if place and (spec.eos_token is not None or not is_stored):
            tokenizer.end_token(spec.eos_token)


def _cut_shards(spec: DatasetSpec, datasets: InputDatasets | None, shards: Pager, context: Context) -> tuple[int, Json]:
    """Fill `shards`. Returns their size, and the manifest's account of skipped files."""
    skipped: Json = {"count": 0, "files": []}

    def skip(location: str, reason: str) -> None:
        context.tick()
        skipped["count"] += 1
        if skipped["count"] <= NAMED_SKIPS:
            skipped["files"].append({"file": location.encode(errors="replace").decode(), "reason": reason})

    def entries() -> Iterator[storage.Entry]:
        for entry in readers.find_inputs(inputs.patterns(spec), out=spec.out, skipped=skip):
            context.tick()
            yield entry

    size = 0
    found = datasets.shards() if datasets else readers.cut_shards(entries(), inputs.read_options(spec), spec.shard_size)
    for shard in found:
        context.tick()
        shards.add(shard.to_json())
        size += shard.size
    if not shards.count:
        raise InputError(f"{storage.redact(spec.files_from or spec.inputs[0])} names no data file.")
    return size, skipped


def _settled_options(spec: DatasetSpec, encoder: Encoder) -> Json:
    """The spec's options for the plan, with one spelling for those that can say the same in several ways."""
    options = spec.plan_options()
    del options["append_eos"], options["eos_token"]
    return options | {
        "eos": encoder.eos,
        "encoding": codecs.lookup(spec.encoding).name,
        "chat_template": encoder.chats.template_text if encoder.chats else None,
        "shard_size": spec.shard_size or readers.SHARD_SIZE,
    }


def location(spec: DatasetSpec) -> str:
    """A count keeps its markers in a scratch folder."""
    if spec.count:
        return scratch_location(spec.out, spec.run)
    assert spec.out is not None
    return spec.out


def _find_done(folder: DatasetFolder, plan: layout.Plan) -> tuple[list[int], Counts]:
    done, totals = [], Counts()
    rows = enumerate(layout.read_rows(folder.location, plan.shards))
    for parts in folder.done_shards():
        row = next(row for index, row in rows if index == parts[0].shard)
        done.append(parts[0].shard)
        totals += count_parts(parts, readers.Shard.from_json(row).size)
    return done, totals
