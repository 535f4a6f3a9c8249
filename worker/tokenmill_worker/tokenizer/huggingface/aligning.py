"""What laying pieces on a text needs to know of a tokenizer.json."""

import json
from collections.abc import Callable

from tokenmill_worker.tokenizer.huggingface.library import Library
from tokenmill_worker.tokenizer.huggingface.settings import Json
from tokenmill_worker.tokenizer.huggingface.vocabulary import STAND_INS, is_byte_level, model_kind, steps
from tokenmill_worker.tokenizer.spans import Aligner, Rules
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

# These add or remove spaces at the ends of a text, which laying the pieces on it allows for.
_AT_THE_ENDS = ("Prepend", "Strip", "ByteLevel")
_DROP_SPACES = ("WhitespaceSplit", "Whitespace", "BertPreTokenizer")


def aligner_for(form: Json, vocabulary: Vocabulary) -> Aligner:
    kind = model_kind(form["model"])
    fuses_unknown = kind == "Unigram" or form["model"].get("fuse_unk")
    rules = Rules(
        prepends=vocabulary.adds_space_after_special,
        drops_spaces=any(step["type"] in _DROP_SPACES for step in steps(form.get("pre_tokenizer"))),
        drops_bytes=is_byte_level(form),
        unknown="word" if kind == "WordPiece" else "run" if fuses_unknown else "character",
    )
    kept = [step for step in steps(form.get("normalizer")) if step["type"] not in _AT_THE_ENDS]
    squeezes = any(step["type"] == "Replace" and "Regex" in step["pattern"] for step in kept)
    return Aligner(vocabulary, rules, _normalizer(kept) if kept else None, squeezes=squeezes)


def _normalizer(normalizers: list[Json]) -> Callable[[str], str]:
    """Version 1 has no call that only normalizes, so this is a tokenizer whose ids are the normalized text's bytes."""
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    form: Json = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": byte_level,
        "model": {"type": "BPE", "vocab": {letter: byte for byte, letter in STAND_INS.items()}, "merges": []},
        "post_processor": None,
        "decoder": byte_level,
    }
    library = Library(json.dumps(form).encode())
    return lambda text: bytes(library.encode(text).ids).decode()
