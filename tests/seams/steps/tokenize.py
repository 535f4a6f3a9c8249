from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tests.seams.model import Dataset, Document, Files, Job, RefusedError, Written
from tests.seams.scene import Scene
from tests.seams.vocabularies import Vocabulary


def draw(scene: Scene, *, is_short: bool = False) -> Job:
    style = scene.style if scene.sometimes(0.85) else scene.new_style()
    files = scene.new_files(is_chat="chat" in style, is_short=is_short)
    options = style | draw_reading(scene, files)
    if not is_short and scene.sometimes(0.4):
        overlong = scene.chance.choice(
            ["drop", "truncate"] if files.is_chat else ["drop", "truncate", "split", "split"]
        )
        options |= {"max_length": scene.chance.choice([24, 40, 90]), "overlong": overlong}
        if overlong == "split":
            options |= scene.some(0.5, overlap=6)
    return Job("tokenize", [files], options)


def draw_reading(scene: Scene, files: Files) -> dict[str, Any]:
    """The options that every job on files has."""
    options = scene.some(0.7, keep=scene.chance.sample(files.columns, scene.chance.randint(1, len(files.columns))))
    # A chat counts as 2,000 bytes of a part, and on S3 each part takes dozens of requests.
    options |= scene.some(0.2 if scene.is_remote else 0.6, shard_size=8000 if files.is_chat else 1500)
    options |= scene.some(0.9, max_rejects=10)
    return options if files.is_chat else options | scene.some(0.1, parse_special=True)


def model(job: Job, written: Written | None = None) -> Dataset:
    (files,), options, vocabulary = job.inputs, job.options, job.options["model"]
    add_special, kept = options.get("add_special", True), options.get("keep", [])
    prefix = vocabulary.prefix if add_special else []
    suffix = vocabulary.suffix if add_special and not files.is_chat else []
    if options.get("append_eos") and suffix != [vocabulary.eos]:
        suffix = [*suffix, vocabulary.eos]
    columns = [*kept, "chunk_start", "chunk_end"] if options.get("overlong") == "split" else kept
    dataset = Dataset(vocabulary, prefix, suffix, files.is_chat, [], columns)

    for source, record in files.records.items():
        blank = Document(source, [], None, {name: record[name] for name in kept})
        if files.is_chat:
            dataset.documents.extend(_chat(dataset, blank, record["messages"], options))
        elif record["text"] is None:
            dataset.rejected.append(source)
        else:
            dataset.documents.extend(_text(dataset, replace(blank, text=record["text"]), options))
    if len(dataset.rejected) > options.get("max_rejects", 0):
        raise RefusedError("line")
    return dataset


def _text(dataset: Dataset, blank: Document, options: dict[str, Any]) -> Iterator[Document]:
    vocabulary, text, parse_special = dataset.vocabulary, blank.text, options.get("parse_special", False)
    body = vocabulary.encode(text, parse_special=parse_special)
    room = options.get("max_length", 10**9) - len(dataset.prefix + dataset.suffix)

    def holding(ids: list[int], **changes: Any) -> Document:
        return replace(blank, ids=dataset.prefix + ids + dataset.suffix, **changes)

    if options.get("overlong") == "split":
        plain = {"add_special": False, "parse_special": parse_special}
        chunks = vocabulary.tokenizer.chunks(text, room, overlap=options.get("overlap", 0), **plain)
        for part, start, end in chunks if len(body) > room else [(text, 0, len(text))]:
            ids = vocabulary.encode(part, parse_special=parse_special)
            assert len(ids) <= room and part == text[start:end]
            yield holding(ids, text=part).with_columns(chunk_start=start, chunk_end=end)
    elif len(body) <= room:
        yield holding(body)
    elif options["overlong"] == "truncate":
        yield holding(body[:room], text=vocabulary.tokenizer.decode(body[:room]))


def _chat(dataset: Dataset, blank: Document, messages: list[dict[str, str]], options: dict[str, Any]) -> list[Document]:
    text, body, mask = _rendered(dataset.vocabulary, messages)
    ids, mask = dataset.prefix + body, [0] * len(dataset.prefix) + mask
    most = options.get("max_length", len(ids))
    if len(ids) > most:
        if options["overlong"] == "drop" or not any(mask[:most]):
            return []
        text = dataset.vocabulary.tokenizer.decode(ids[len(dataset.prefix) : most])
    return [replace(blank, ids=ids[:most], mask=mask[:most], text=text, messages=messages)]


def _rendered(vocabulary: Vocabulary, messages: list[dict[str, str]]) -> tuple[str, list[int], list[int]]:
    """A chat's text, ids and mask. No token of these vocabularies reaches across the edge of a message."""
    text, ids, mask, turn = "", [], [], vocabulary.turn
    for message in messages:
        stretches = [
            (turn.header.format(message["role"]), False),
            (message["content"] + turn.end, message["role"] == "assistant"),
            (turn.after, False),
        ]
        for stretch, is_learnt in stretches:
            text += stretch
            ids = vocabulary.encode(text, parse_special=True)
            mask += [int(is_learnt)] * (len(ids) - len(mask))
    return text, ids, mask
