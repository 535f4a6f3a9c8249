"""A manifest, in words."""

from collections.abc import Iterator
from typing import Any

from tokenmill.cli.terminal import format_size

NAMED_SKIPS = 5
SHOWN_NUMBERS = 4
HISTOGRAM_WIDTH = 40
SHAPES = {
    "shape_messages": "messages",
    "shape_conversations": "ShareGPT conversations",
    "shape_alpaca": "Alpaca",
    "shape_completion": "prompt and completion",
    "shape_preference": "preference",
}

Manifest = dict[str, Any]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def summary_rows(manifest: Manifest, folder: str | None) -> Iterator[tuple[str, str]]:
    """What a dataset holds, and then all that was left out or changed. `folder` is None for a count."""
    lengths = manifest["lengths"]
    # A step that reads datasets sees no text, and uses no engine.
    step = manifest["steps"][-1] if "steps" in manifest else None
    if step and step["step"] == "tokenize":
        step = None
    text = "" if step else f", from {format_size(manifest['text_bytes'])} of text"
    yield "documents", f"{manifest['documents']:,}{text}"
    if shapes := [f"{manifest[key]:,} as {name}" for key, name in SHAPES.items() if manifest.get(key)]:
        plain = f"; {manifest['plain']:,} as plain text, with no template" if manifest["plain"] else ""
        yield "read", ", ".join(shapes) + plain
    density = "" if step else f", {manifest['bytes_per_token']:.2f} bytes per token"
    yield "tokens", f"{manifest['tokens']:,} ({manifest['dtype']}){density}"
    if manifest["mask"]:
        yield "to learn", f"{manifest['learned']:,} tokens ({manifest['learned'] / (manifest['tokens'] or 1):.0%})"
    yield "lengths", ", ".join(f"{name} {lengths[name]:,}" for name in ("min", "p50", "p90", "p99", "max"))
    yield "added", _added(manifest)
    if manifest["kept"]:
        yield "columns" if step else "kept", ", ".join(manifest["kept"])
    if "steps" in manifest:
        yield "steps", ", ".join(each["step"] for each in manifest["steps"])
    if step:
        yield from report_rows(step)
        yield from () if "model" in step else removal_rows(step, "removed")
    else:
        yield "engine", _engine(manifest)
    yield from _losses(manifest, folder)


def histogram_rows(manifest: Manifest) -> Iterator[tuple[str, str, str]]:
    bins = manifest["lengths"]["histogram"]
    most = max((each["documents"] for each in bins), default=0)
    for each in bins:
        span = f"{each['from']:,}" + (f" to {each['to']:,}" if each["to"] > each["from"] else "")
        # Rounded up, so that a few outliers still show.
        bar = "#" * -(-each["documents"] * HISTOGRAM_WIDTH // most)
        yield span, f"{each['documents']:>{len(f'{most:,}')},}", bar


def column_text(value: object) -> str:
    """An embedding is one short line."""
    if isinstance(value, list) and len(value) > 2 * SHOWN_NUMBERS and all(isinstance(each, float) for each in value):
        return f"{len(value):,} numbers: {', '.join(f'{each:.3g}' for each in value[:SHOWN_NUMBERS])}, ..."
    return str(value)


def report_rows(step: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """What a step has to report, besides the documents that it removed."""
    if "model" in step:
        yield from _weights_rows(step)
    for source in step.get("sources", ()):
        sizes = f"{counted(source['documents'], 'document')}, {counted(source['tokens'], 'token')}"
        yield "source", f"{source['folder']}: {source['share']:.2%} of the mix, {source['epochs']:.3g} epochs, {sizes}"
    for tests in step["against"] if step["step"] == "decontaminate" else ():
        short = f", {tests['too_short']:,} too short to look for" if tests["too_short"] else ""
        yield "test set", f"{tests['folder']}: {tests['found']:,} of {counted(tests['items'], 'item')} found{short}"
    if step["step"] == "strip":
        yield from _strip_rows(step)


def removal_rows(step: dict[str, Any], heading: str) -> Iterator[tuple[str, str]]:
    for reason, gone in step["removed"].items():
        yield heading, f"{counted(gone['documents'], 'document')}, {counted(gone['tokens'], 'token')}: {reason}"
    if not step["removed"]:
        yield heading, "nothing"


def _strip_rows(step: dict[str, Any]) -> Iterator[tuple[str, str]]:
    gone, before = step["stripped"], step["before"]
    share = gone["tokens"] / (before["tokens"] or 1)
    yield "stripped", f"{share:.1%} of the tokens, in {gone['lines']:,} of {counted(before['lines'], 'line')}"
    yield "changed", counted(step["changed"], "document")
    for line in step["commonest"]:
        yield "line", f"in {counted(line['documents'], 'document')}: {line['text']}"


def _weights_rows(step: dict[str, Any]) -> Iterator[tuple[str, str]]:
    options = step["options"]
    yield "weights", f"{step['model']} ({options['weights'][:16]})"
    if step["step"] == "score":
        mean = "none" if step["loss"] is None else f"{step['loss']:.4f} nats a token"
        yield "loss", f"{mean}, over {counted(step['scored'], 'token')}"
        overlong, empty = "scored in windows", "with nothing to score, and so a loss of NaN"
    else:
        yield "embedding", f"{step['width']:,} dimensions, {options['pooling']} pooling, prefix {options['prefix']!r}"
        overlong = "split into chunks" if options["overlong"] == "split" else "given the mean of their chunks"
        empty = "without a token, and so with a row of zeros"
    if step["overlong"]:
        yield "overlong", f"{counted(step['overlong'], 'document')} over {options['context']:,} tokens, {overlong}"
    if step["empty"]:
        yield "empty", f"{counted(step['empty'], 'document')} {empty}"


def _added(manifest: Manifest) -> str:
    vocabulary = manifest["vocabulary"]

    def named(tokens: list[int], *roles: str) -> str:
        names = []
        for token in tokens:
            # GPT-2 and Qwen have one token for both roles. A dataset of release 0.1.0 has no spellings.
            role = next((role.upper() for role in roles if vocabulary[role] == token), "")
            spelling = vocabulary.get("spellings", {}).get(str(token))
            names.append(f"{role} {token}".lstrip() + ("" if spelling is None else f" {spelling!r}"))
        return ", ".join(names) or "nothing"

    before, after = named(manifest["prefix"], "bos", "eos"), named(manifest["suffix"], "eos", "bos")
    return f"{before} before each document, {after} after it"


def _engine(manifest: Manifest) -> str:
    library = manifest["vocabulary"].get("library", "llama.cpp")
    text = f"native and {library}" if manifest["engine"] == "mixed" else str(manifest["engine"])
    if manifest["fallback_reason"]:
        text += f" (fell back: {manifest['fallback_reason']})"
    if manifest["engine"] != library:
        text += f"; {library} audited {counted(manifest['audited'], 'document')}"
    if manifest["audit_skipped"]:
        text += f" and could not answer for {manifest['audit_skipped']:,}"
    if count := manifest.get("by_library"):
        text += f"; the core left {counted(count, 'document')} to {library}"
    return text


def _losses(manifest: Manifest, folder: str | None) -> Iterator[tuple[str, str]]:
    if count := manifest["rejected"]:
        listed = f"listed in {folder.rstrip('/')}/rejected.jsonl" if folder else "which a run without --count lists"
        yield "rejected", f"{counted(count, 'record')}, {listed}"
    yield from changed_rows(manifest)
    named = manifest["skipped"]["files"][:NAMED_SKIPS]
    for each in named:
        yield "skipped", f"{each['file']} ({each['reason']})"
    if more := manifest["skipped"]["count"] - len(named):
        yield "skipped", f"{more:,} more"


def changed_rows(counts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """What tokenizing dropped or changed. `counts` is a manifest, or the `counts` of a step."""
    thumbs_down, cut_to_nothing = counts.get("thumbs_down", 0), counts.get("cut_to_nothing", 0)
    if thumbs_down:
        yield "dropped", f"{counted(thumbs_down, 'row')} labelled false"
    if cut_to_nothing:
        yield "dropped", f"{counted(cut_to_nothing, 'chat')} that --max-length left with nothing to learn"
    if count := counts["dropped"] - thumbs_down - cut_to_nothing:
        yield "dropped", f"{counted(count, 'document')} over --max-length"
    if count := counts["truncated"]:
        yield "truncated", f"{counted(count, 'document')} to --max-length"
    if count := counts.get("split"):
        yield "split", f"{counted(count, 'record')} over --max-length, into chunks that fit"
    if count := counts["replaced"]:
        yield "replaced", f"{counted(count, 'lone surrogate')} with U+FFFD"
    if count := counts["lost_reasoning"]:
        yield "left out", f"the last turn's reasoning in {counted(count, 'chat')}: the template does not print it"
