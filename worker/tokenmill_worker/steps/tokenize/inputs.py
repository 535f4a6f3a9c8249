"""A job's inputs: how they are listed and read, and how a message points into them."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

from tokenmill import storage
from tokenmill.errors import InputError
from tokenmill.jobs import STDIN, DatasetSpec
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker import readers
from tokenmill_worker.readers import ReadOptions, Reject, Shard

MAX_LISTED_PATH = 16_384
ALL_FIELDS = "*"


def read_options(spec: DatasetSpec) -> ReadOptions:
    return ReadOptions(
        text_field=spec.text_field,
        keep=tuple(name for name in dict.fromkeys(spec.keep) if name != ALL_FIELDS),
        keep_all=ALL_FIELDS in spec.keep,
        encoding=spec.encoding,
        split_text=spec.split_text,
        input_format=spec.input_format,
        quoting=spec.quoting,
        chat=spec.chat,
        messages_field=spec.messages_field,
        max_record_size=spec.max_record_size,
    )


def patterns(spec: DatasetSpec) -> Iterable[str]:
    return list(spec.inputs) if spec.files_from is None else chain(spec.inputs, _listed(spec.files_from, spec.cwd))


def _listed(location: str, cwd: str) -> Iterator[str]:
    with storage.open_read(location) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LISTED_PATH + 1), b""), 1):
            try:
                name = line.decode("utf-8-sig").rstrip("\r\n")
            except UnicodeDecodeError:
                name = "\0"
            if "\0" in name or len(line) > MAX_LISTED_PATH:
                raise InputError(
                    f"{storage.redact(location)}, line {number}: not a path. "
                    f"Give {option('files_from')} a UTF-8 file with one path on each line."
                )
            if name.strip():
                is_relative = "://" not in name and not name.startswith(("/", "~"))
                yield storage.absolute(storage.join(cwd, name) if is_relative else name)


def load_shard(spec: DatasetSpec, row: Json) -> Shard:
    """A plan holds no password or signature, nor where the copy of stdin lies, so a shard takes them from the job."""
    hidden = [name for each in row["slices"] if storage.is_remote(name := each["location"]) or name == STDIN]
    whole = _with_secrets(spec.run, spec.inputs, spec.files_from, spec.cwd) if hidden else {}
    return Shard.from_json(row, inputs=[whole[location] for location in hidden if location in whole])


@lru_cache(4)
def _with_secrets(run: str, inputs: tuple[str, ...], files_from: str | None, cwd: str) -> dict[str, str]:
    """Kept for a `run`, so that a long list is not read again for every shard."""
    given = chain(inputs, _listed(files_from, cwd) if files_from else ())
    return {shown: location for location in given if (shown := readers.shown(location)) != location}


def place(spec: DatasetSpec, shard: Shard, slice_index: int, line: int) -> str:
    """A record's file and line. For a late slice this counts the lines before it, so keep it for errors."""
    piece = shard.slices[slice_index]
    return f"{readers.shown(piece.location)}, line {readers.first_line(piece, read_options(spec)) + line - 1}"


def too_many_rejects(spec: DatasetSpec, shard: Shard, reject: Reject, *, alike: bool) -> InputError:
    """Where records fail `alike`, the cause is an option or the file's shape, and leaving them out would lose all."""
    if alike:
        advice = "The records around it cannot be used either." if spec.max_rejects else ""
    elif spec.max_rejects:
        advice = f"That is more than {spec.max_rejects:,} such records: raise {option('max_rejects')} to go on."
    else:
        advice = f"To leave such records out, give {option('max_rejects')} a number."
    where = place(spec, shard, reject.slice, reject.line)
    return InputError(f"{where}: {reject.reason.removesuffix('.')}. {advice}".rstrip())
