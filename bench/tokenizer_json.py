"""The `tokenizer.json` that the peers need, made from a GGUF's tokens and merges."""

from pathlib import Path
from typing import Any

import orjson

from tokenmill import read_metadata

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
TAIL = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {"llama-bpe": CONTRACTIONS + r"\p{N}{1,3}" + TAIL, "qwen2": CONTRACTIONS + r"\p{N}" + TAIL}
NORMAL = 1


def byte_level(*, use_regex: bool) -> dict[str, Any]:
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": use_regex}


def merges_from_scores(tokens: list[str], scores: list[float], types: list[int]) -> list[list[str]]:
    """Every way to make each token from two others, best score first, as SentencePiece models are converted."""
    ids = {text: index for index, text in enumerate(tokens) if types[index] == NORMAL}
    splits = [(text[:at], text[at:], index) for text, index in ids.items() for at in range(1, len(text))]
    usable = [split for split in splits if split[0] in ids and split[1] in ids]
    usable.sort(key=lambda split: (-scores[split[2]], -len(split[0]), -len(split[1])))
    return [[left, right] for left, right, _ in usable]


def write_tokenizer_json(gguf: Path, path: Path) -> None:
    metadata = read_metadata(gguf)
    tokens = list(metadata["tokenizer.ggml.tokens"])
    model = {"type": "BPE", "vocab": {text: index for index, text in enumerate(tokens)}}
    config = {"version": "1.0", "added_tokens": [], "normalizer": None, "pre_tokenizer": None, "post_processor": None}
    if metadata["tokenizer.ggml.model"] == "llama":
        scores, types = list(metadata["tokenizer.ggml.scores"]), list(metadata["tokenizer.ggml.token_type"])
        model |= {"merges": merges_from_scores(tokens, scores, types), "byte_fallback": True, "unk_token": "<unk>"}
        escape = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
        config["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, escape]}
        config["decoder"] = None
    else:
        pre = metadata["tokenizer.ggml.pre"]
        merges = [merge.split(" ") for merge in metadata["tokenizer.ggml.merges"]]
        model |= {"merges": merges, "ignore_merges": pre == "llama-bpe"}
        config["pre_tokenizer"] = config["decoder"] = byte_level(use_regex=True)
        if pre in PATTERNS:
            split = {"type": "Split", "pattern": {"Regex": PATTERNS[pre]}, "behavior": "Isolated", "invert": False}
            config["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, byte_level(use_regex=False)]}
    path.write_bytes(orjson.dumps(config | {"model": model}))
