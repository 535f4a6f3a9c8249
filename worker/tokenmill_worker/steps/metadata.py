"""One model's metadata as a small job, and a folder of models as a long one.

The folder job keeps no plan. Each JSON file starts with the size and version of its source, so every step can see
for itself what is left to do.
"""

import zlib
from typing import TYPE_CHECKING, Any

import xxhash

from tokenmill import storage
from tokenmill.errors import InputError, ModelError, NotFoundError, StorageError, UsageError
from tokenmill.gguf import read_metadata
from tokenmill.gguf.folders import Found, find_models, printable
from tokenmill.gguf.metadata import dump_json
from tokenmill.gguf.sources import find, find_parts
from tokenmill.jobs import MetadataFolderSpec, MetadataSpec
from tokenmill_worker.steps import Context, Counts, Phase

if TYPE_CHECKING:
    from tokenmill_worker.tokenizer import Tokenizer

_MODELS_PER_SHARD = 8
_MAX_SHARDS = 16  # each of them lists the folders again
_OUR_START = b'{"source":{"location":'
_BAD_MODEL = (ModelError, StorageError, InputError)


def run_metadata(spec: MetadataSpec, model: "Tokenizer | None") -> bytes:
    if spec.location is not None:
        metadata = read_metadata(spec.location)
    elif model is not None:
        metadata = model.metadata
    else:
        raise UsageError(f"The metadata of {spec.model} was asked of a worker that holds no model.")
    result = metadata.to_json()
    if spec.out is not None:
        storage.write(spec.out, result + b"\n")
    return result


def advance(spec: MetadataFolderSpec, finished: Phase | None, context: Context) -> Phase | dict[str, Any]:
    return finish(spec, finished.state, context) if finished else begin(spec, context)


def begin(spec: MetadataFolderSpec, context: Context) -> Phase:
    storage.check(spec.out)
    targets = _targets(spec)
    sources, unchanged = [], 0
    for target, model in targets.items():
        context.tick()
        try:
            sources.append(_source(model))
        except _BAD_MODEL:
            continue  # `finish` reports it
        unchanged += _is_current(target, sources[-1])
    shards = min(-(-(len(targets) - unchanged) // _MODELS_PER_SHARD), _MAX_SHARDS)
    key = xxhash.xxh3_64_hexdigest(repr((spec.out, sources)).encode())
    return Phase(name="metadata", key=key, tasks=shards, state={"unchanged": unchanged})


def run(spec: MetadataFolderSpec, phase: Phase, index: int, context: Context) -> Counts:
    counts = Counts()
    for target, model in _targets(spec).items():
        if zlib.crc32(printable(target).encode()) % phase.tasks == index:
            counts += Counts(rejected=1) if _mirror(model, target) else Counts(documents=1)
            context.tick(counts)
    return counts


def finish(spec: MetadataFolderSpec, state: dict[str, Any], context: Context) -> dict[str, Any]:
    """Try the bad models once more, for their reasons."""
    targets = _targets(spec)
    failed = []
    for target, model in targets.items():
        context.tick()
        if reason := _mirror(model, target):
            failed.append({"model": model.label, "error": reason})
    good = len(targets) - len(failed)
    unchanged = min(state["unchanged"], good)
    return {"written": good - unchanged, "unchanged": unchanged, "failed": failed}


def _targets(spec: MetadataFolderSpec) -> dict[str, Found]:
    """Each model, by the JSON file that it gets."""
    targets: dict[str, Found] = {}
    for source in spec.sources:
        for model in find_models(source):
            target = storage.join(spec.out, f"{model.name}.json")
            if (other := targets.setdefault(target, model)).location != model.location:
                raise UsageError(
                    f"{other.label} and {model.label} would both be written to {target}. "
                    "Give a folder that holds both, or an --out for each."
                )
    return targets


def _mirror(model: Found, target: str) -> str | None:
    """Bring `target` up to date, or return what is wrong with the model. A failure to write fails the job."""
    try:
        source = _source(model)
        if _is_current(target, source):
            return None
        if not _OUR_START.startswith(_start(target, len(_OUR_START))):
            return printable(f"{storage.redact(target)} was not written by this job. Move it, or choose another --out.")
        data = read_metadata(model.location).to_json(source=source)
    except _BAD_MODEL as error:
        return printable(str(error))
    storage.write(target, data + b"\n")
    return None


def _source(model: Found) -> dict[str, Any]:
    entry = find(model.location)
    parts = list(find_parts(entry).values()) or [entry]
    return {
        "location": model.label,
        "size": sum(part.size for part in parts),
        "version": ",".join(part.version for part in parts),
    }


def _is_current(target: str, source: dict[str, Any]) -> bool:
    start = dump_json({"source": source}).removesuffix(b"}")
    return bool(source["version"]) and _start(target, len(start)) == start


def _start(target: str, size: int) -> bytes:
    try:
        return storage.read_range(storage.stat(target), 0, size)
    except NotFoundError:
        return b""
    except InputError:  # Another run has just replaced it.
        return _start(target, size)
