"""What a long job's command prints at its end. A job's row in the registry names one of these functions."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TextIO

from tokenmill.cli.dataset_text import counted, removal_rows, summary_rows
from tokenmill.cli.terminal import escape, format_duration, format_size, print_table


class Ended(NamedTuple):
    result: dict[str, Any]
    # Where it wrote, as the user named it. None for a dry run.
    folder: str | None
    seconds: float


def dataset(job: Ended, file: TextIO, more: Iterable[tuple[str, str]] = ()) -> None:
    place = [("dataset", job.folder)] if job.folder else []
    print_table([*summary_rows(job.result, job.folder), *more, *place], file=file)


def filtered(job: Ended, file: TextIO) -> None:
    if job.folder:
        dataset(job, file)
        return
    stays = f"{counted(job.result['documents'], 'document')}, {counted(job.result['tokens'], 'token')}"
    print_table([("would stay", stays), *removal_rows(job.result["steps"][-1], "would go")], file=file)


def timed(job: Ended, file: TextIO) -> None:
    dataset(job, file, [("time", format_duration(job.seconds))])


def tokenized(job: Ended, file: TextIO) -> None:
    resumed = job.result.pop("job")["resumed_bytes"]
    read = job.result["input_bytes"] - resumed
    rows = [("resumed", f"{format_size(resumed)} of the input was done before")] if resumed else []
    speed = f"{format_size(read)} in {format_duration(job.seconds)}, {format_size(read / job.seconds)}/s"
    dataset(job, file, [*rows, ("speed", speed)])
    if "export" in job.result:
        print(file=file)
        export(job._replace(result=job.result["export"]), file)


def export(job: Ended, file: TextIO) -> None:
    record = job.result
    has_ids = record["export_format"] != "jsonl"
    rows = [("export", f"{record['export_format']}, with ids as {record['dtype']}" if has_ids else "jsonl")]
    for split in dict.fromkeys(part["split"] for part in record["parts"]):
        parts = [part for part in record["parts"] if part["split"] == split]
        documents, tokens = (sum(part[name] for part in parts) for name in ("documents", "tokens"))
        size = format_size(sum(size for part in parts for size in part["files"].values()))
        rows.append(
            (split, f"{counted(documents, 'document')}, {tokens:,} tokens, {counted(len(parts), 'part')}, {size}")
        )
    if delimiter := record["delimiter"]:
        origin = "added" if delimiter["added"] else "already"
        rows.append(
            ("delimiter", f"{delimiter['text']} ({delimiter['id']}), {origin} {delimiter['place']} each document")
        )
    if record["shuffle"] is not None:
        rows.append(("shuffled", f"with seed {record['shuffle']}"))
    if length := record["pack"]:
        full = record["tokens"] / (record["rows"] * length)
        rows.append(("packed", f"{counted(record['rows'], 'row')} of up to {length:,} tokens, {full:.1%} full"))
    if record["columns_left_out"]:
        rows.append(("left out", f"{', '.join(record['columns_left_out'])}: only parquet and jsonl carry kept columns"))
    if has_ids:
        rows.append(("check", "AutoTokenizer can differ from the file that gave these ids: see `tokenmill compare`"))
    print_table(rows, file=file)
    print("", *map(escape, record["settings"]), sep="\n", file=file)
