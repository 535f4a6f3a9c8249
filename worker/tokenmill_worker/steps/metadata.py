"""One model's metadata as a small job, and a folder of models as a long one.

The folder job keeps no plan. Each JSON file starts with the size and version of its source, so every step can see
for itself what is left to do.
"""

import math
import re
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import xxhash

from tokenmill import storage
from tokenmill.errors import InputError, ModelError, NotFoundError, StorageError, UsageError
from tokenmill.gguf import read_metadata
from tokenmill.gguf.folders import Found, find_models, printable
from tokenmill.gguf.metadata import dump_json
from tokenmill.gguf.sources import find, find_parts
from tokenmill.jobs import MetadataFolderSpec, MetadataSpec
from tokenmill.wording import option
from tokenmill_worker.steps import Counts, Phase
from tokenmill_worker.steps.base import Step

if TYPE_CHECKING:
    from tokenmill_worker.tokenizer import ModelTokenizer

_MODELS_PER_TASK = 8
_MAX_TASKS = 16  # each of them lists the folders again
# How the JSON of a folder job starts, and that of a small job.
_OUR_START = re.compile(rb'{"source":{"location":"|{"version":\d+,"byte_order":"(little|big)","metadata":')
_START_SIZE = 64
_BAD_MODEL = (ModelError, StorageError, InputError)


def run_metadata(spec: MetadataSpec, model: "ModelTokenizer | None") -> bytes:
    if spec.location is not None:
        metadata = read_metadata(spec.location)
    elif model is not None:
        metadata = model.metadata
    else:
        raise UsageError(f"The metadata of {spec.model} was asked of a worker that holds no model.")
    result = metadata.to_json()
    if spec.out is not None:
        _check_replaceable(spec.out)
        storage.write(spec.out, result + b"\n")
    return result


class MetadataFolder(Step):
    spec: MetadataFolderSpec

    def claim(self) -> str:
        storage.check(self.spec.out)
        self.open()
        sources, unchanged = [], 0
        for target, model in self._targets.items():
            self.context.tick()
            try:
                sources.append(_source(model))
            except _BAD_MODEL:
                continue  # `finish` reports it
            unchanged += _is_current(target, sources[-1])
        tasks = min(math.ceil((len(self._targets) - unchanged) / _MODELS_PER_TASK), _MAX_TASKS)
        self.learnt = {"unchanged": unchanged, "tasks": tasks}
        return xxhash.xxh3_64_hexdigest(repr((self.spec.out, sources)).encode())

    def open(self) -> None:
        self._targets = _targets(self.spec)

    def phases(self) -> Iterator[Phase]:
        if not self.passed:
            # Tasks count the unchanged models too. Where there is no task, the phase does.
            tasks = self.learnt["tasks"]
            yield self.phase("metadata", tasks, [], Counts(documents=0 if tasks else self.learnt["unchanged"]))

    def metadata(self, index: int) -> Counts:
        counts = Counts()
        for target, model in self._targets.items():
            if zlib.crc32(printable(target).encode()) % self.learnt["tasks"] == index:
                counts += Counts(rejected=1) if _mirror(model, target) else Counts(documents=1)
                self.context.tick(counts)
        return counts

    def finish(self) -> dict[str, Any]:
        """Try the bad models once more, for their reasons."""
        failed = []
        for target, model in self._targets.items():
            self.context.tick()
            if reason := _mirror(model, target):
                failed.append({"model": model.label, "error": reason})
        good = len(self._targets) - len(failed)
        unchanged = min(self.learnt["unchanged"], good)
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
                    f"Give a folder that holds both, or another {option('out')} for each."
                )
    return targets


def _mirror(model: Found, target: str) -> str | None:
    """Bring `target` up to date, or return what is wrong with the model. A failure to write fails the job."""
    try:
        source = _source(model)
        if _is_current(target, source):
            return None
        _check_replaceable(target)
        data = read_metadata(model.location).to_json(source=source)
    except _BAD_MODEL as error:
        return printable(str(error))
    storage.write(target, data + b"\n")
    return None


def _check_replaceable(target: str) -> None:
    """Metadata takes the place of older metadata or of an empty file, and of nothing else."""
    if (start := _start(target, _START_SIZE)) and not _OUR_START.match(start):
        raise StorageError(
            f"{storage.redact(target)} was not written by a metadata job. Move it, or write somewhere else."
        )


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
        return storage.read_range(target, 0, size)
    except NotFoundError:
        return b""
