from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tests.seams.model import Dataset, Document, Files, Job, RefusedError, Written, end_to_end, origins_of
from tests.seams.scene import Scene
from tests.seams.vocabularies import Vocabulary

CHUNK_COLUMNS = ["chunk_start", "chunk_end"]


def draw(scene: Scene) -> Job:
    if scene.sometimes(0.4):
        return draw_from_files(scene)
    style = scene.new_style(may_chat=False)
    return Job("tokenize", scene.inputs(), style | _draw_length(scene, is_chat=False))


def draw_from_files(scene: Scene) -> Job:
    style = scene.style if scene.sometimes(0.85) else scene.new_style()
    files = scene.new_files(is_chat="chat" in style)
    length = _draw_length(scene, is_chat=files.is_chat)
    return Job("tokenize", [files], style | draw_reading(scene, files) | length)


def _draw_length(scene: Scene, *, is_chat: bool) -> dict[str, Any]:
    if scene.sometimes(0.6):
        return {}
    overlong = scene.chance.choice(["drop", "truncate"] if is_chat else ["drop", "truncate", "split", "split"])
    options = {"max_length": scene.chance.choice([24, 40, 90]), "overlong": overlong}
    return options | (scene.some(0.5, overlap=6) if overlong == "split" else {})


def draw_reading(scene: Scene, files: Files) -> dict[str, Any]:
    """The options that every job on files has."""
    options = scene.some(0.7, keep=scene.chance.sample(files.columns, scene.chance.randint(1, len(files.columns))))
    options |= scene.some(0.2, keep=["*"])
    # A chat counts as 2,000 bytes of a part, and on S3 each part takes dozens of requests.
    options |= scene.some(0.2 if scene.is_remote else 0.6, shard_size=8000 if files.is_chat else 1500)
    options |= scene.some(0.9, max_rejects=10)
    return options if files.is_chat else options | scene.some(0.1, parse_special=True)


def model(job: Job, written: Written | None = None) -> Dataset:
    options, vocabulary = job.options, job.options["model"]
    given = _read_files(job.inputs[0], options) if isinstance(job.inputs[0], Files) else _read_datasets(job)
    add_special = options.get("add_special", True)
    prefix = vocabulary.prefix if add_special else []
    suffix = vocabulary.suffix if add_special and not given.is_chat else []
    if options.get("append_eos") and suffix != [vocabulary.eos]:
        suffix = [*suffix, vocabulary.eos]
    dataset = replace(given, prefix=prefix, suffix=suffix)
    if options.get("overlong") == "split":
        dataset = replace(dataset, columns=list(dict.fromkeys(given.columns + CHUNK_COLUMNS)))

    tokenized = _chat if given.is_chat else _text
    documents = [document for record in given.documents for document in tokenized(dataset, record, options)]
    if not documents:
        raise RefusedError("no document|[Ee]very|[Aa]ll ")
    return replace(dataset, documents=documents)


def _read_files(files: Files, options: dict[str, Any]) -> Dataset:
    """Documents that have no ids yet."""
    kept, vocabulary = options.get("keep", []), options["model"]
    if kept == ["*"]:
        kept = [*files.columns, "messages"] if files.is_chat else files.columns
    dataset = Dataset(vocabulary, [], [], files.is_chat, [], kept)
    for source, row in files.records.items():
        blank = Document(source, [], None, {name: row[name] for name in kept}, "")
        if files.is_chat:
            dataset.documents.append(replace(blank, messages=row["messages"]))
        elif row["text"] is None:
            dataset.rejected.append(source)
        else:
            record = vocabulary.encode(row["text"], parse_special=options.get("parse_special", False))
            dataset.documents.append(replace(blank, text=row["text"], record=record))
    if len(dataset.rejected) > options.get("max_rejects", 0):
        raise RefusedError("line")
    return dataset


def _read_datasets(job: Job) -> Dataset:
    for each in job.inputs:
        if each.is_chat:
            raise RefusedError("holds chats")
        each.require_text()
        if "chunk_start" in each.columns and job.options.get("overlong") == "truncate":
            raise RefusedError("stale")
        if each.origins and job.options.get("overlong", "drop") != "drop":
            raise RefusedError("stale")
    columns, documents = end_to_end(job.inputs)
    return Dataset(job.options["model"], [], [], False, documents, columns, origins_of(job.inputs))


def _text(dataset: Dataset, given: Document, options: dict[str, Any]) -> Iterator[Document]:
    vocabulary, text, parse_special = dataset.vocabulary, given.text, options.get("parse_special", False)
    body = vocabulary.encode(text, parse_special=parse_special)
    room = options.get("max_length", 10**9) - len(dataset.prefix + dataset.suffix)

    def holding(ids: list[int], start: int, end: int) -> Document:
        document = replace(given, ids=dataset.prefix + ids + dataset.suffix, text=text[start:end])
        if options.get("overlong") == "split" or given.columns.get("chunk_start") is not None:
            return placed(document, start)
        return document

    if len(body) <= room:
        yield holding(body, 0, len(text))
    elif options["overlong"] == "truncate":
        yield holding(body[:room], 0, _covered(vocabulary, text, room, parse_special=parse_special))
    elif options["overlong"] == "split":
        plain = {"add_special": False, "parse_special": parse_special}
        for _, start, end in vocabulary.tokenizer.chunks(text, room, overlap=options.get("overlap", 0), **plain):
            ids = vocabulary.encode(text[start:end], parse_special=parse_special)
            assert len(ids) <= room
            yield holding(ids, start, end)


def placed(chunk: Document, start: int) -> Document:
    """With its place in its record. It starts at `start` of the document whose columns it still has."""
    start += chunk.columns.get("chunk_start") or 0
    return chunk.with_columns(chunk_start=start, chunk_end=start + len(chunk.text))


def _covered(vocabulary: Vocabulary, text: str, count: int, *, parse_special: bool) -> int:
    """How many characters a text's first ids cover whole."""
    spans = vocabulary.tokenizer.offsets(text, add_special=False, parse_special=parse_special)
    return min(spans[count - 1][1], spans[count][0])


def _chat(dataset: Dataset, given: Document, options: dict[str, Any]) -> Iterator[Document]:
    text, body, mask = _rendered(dataset.vocabulary, given.messages)
    room = options.get("max_length", 10**9) - len(dataset.prefix)
    if len(body) > room:
        if options["overlong"] == "drop" or not any(mask[:room]):
            return
        text = text[: _covered(dataset.vocabulary, text, room, parse_special=True)]
    ids, mask = dataset.prefix + body[:room], [0] * len(dataset.prefix) + mask[:room]
    yield replace(given, ids=ids, mask=mask, text=text, record=body, messages=list(_within(text, dataset, given)))


def _within(text: str, dataset: Dataset, chat: Document) -> Iterator[dict[str, str]]:
    """The messages as far as this start of their rendering has them."""
    turn, start = dataset.vocabulary.turn, 0
    for message in chat.messages:
        start += len(turn.header.format(message["role"]))
        yield message | {"content": text[start : start + len(message["content"])]}
        start += len(message["content"] + turn.end + turn.after)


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
