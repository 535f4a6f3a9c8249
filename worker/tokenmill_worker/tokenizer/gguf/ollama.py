"""What Ollama changes in a published file's vocabulary as it loads it.

The rules are those of llama/compat/llama-ollama-compat.cpp in ollama/ollama, at commit 0067a05.
"""

import binascii
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tokenmill.gguf import Metadata

Changes = dict[str, Any]  # by the name of a key after the prefix

_PREFIX = "tokenizer.ggml."
_END_OF_TEXT, _START_HEADER, _END_OF_TURN = 128001, 128006, 128009
_NORMAL, _BYTE = 1, 6


def as_served(metadata: Metadata) -> Metadata:
    rule = _RULES.get(str(metadata.get("general.architecture")))
    if rule is None or f"{_PREFIX}tokens" not in metadata:
        return metadata
    changes = {_PREFIX + name: value for name, value in rule(metadata).items()}
    return metadata.changed(changes, dict.fromkeys(changes.keys() & {f"{_PREFIX}precompiled_charsmap"}, "array[uint8]"))


def _llama_3(metadata: Metadata) -> Changes:
    if metadata.length(f"{_PREFIX}tokens") <= _END_OF_TURN:
        return {}
    tokens, template = metadata.head(f"{_PREFIX}tokens", _END_OF_TURN + 1), str(metadata.get("tokenizer.chat_template"))
    has_turns = tokens[_START_HEADER] == "<|start_header_id|>" or "<|start_header_id|>" in template
    if tokens[_END_OF_TURN] != "<|eot_id|>" or not (has_turns or "<|eot_id|>" in template):
        return {}
    changes = _unless_named(metadata, "llama-bpe")
    if changes or metadata.get(f"{_PREFIX}eos_token_id") == _END_OF_TEXT:
        for name in ("eos_token_id", "eot_token_id"):
            if metadata.get(_PREFIX + name, _END_OF_TEXT) == _END_OF_TEXT:
                changes[name] = _END_OF_TURN
    return changes


def _gemma_3(metadata: Metadata) -> Changes:
    rows = _rows(metadata, "token_embd.weight")
    keys = ["gemma3.mm.tokens_per_image", "gemma3.rope.global.freq_base", "gemma3.rope.local.freq_base"]
    keys += [f"{_PREFIX}add_padding_token", f"{_PREFIX}add_unknown_token"]
    published = _has_vision(metadata) or not metadata.keys().isdisjoint(keys)
    published |= "gemma3.attention.layer_norm_rms_epsilon" not in metadata
    is_embedding = _rows(metadata, "dense.0.weight") is not None
    return _first_tokens(metadata, rows) if rows and published and not is_embedding else {}


def _gemma_3n(metadata: Metadata) -> Changes:
    rows = _rows(metadata, "per_layer_token_embd.weight")
    if not rows or _rows(metadata, "token_embd.weight") in (None, rows):
        return {}
    changes = _first_tokens(metadata, rows)
    for token, text in enumerate(map(str, changes["tokens"][: len(changes.get("token_type", ()))])):
        if len(text) == 6 and text.startswith("<0x") and text.endswith(">"):
            changes["token_type"][token] = _BYTE
        elif text.startswith("<unused"):
            changes["token_type"][token] = _NORMAL
    return changes | {"model": "llama"}


def _bert(metadata: Metadata) -> Changes:
    """Snowflake's Arctic Embed 2 has its normalizer in Base64, a letter to each string."""
    key = f"{_PREFIX}precompiled_charsmap"
    if metadata.get(f"{_PREFIX}model") == "t5" and metadata.types.get(key) == "array[string]":
        with suppress(TypeError, ValueError):
            return {"precompiled_charsmap": list(binascii.a2b_base64("".join(metadata[key]) + "=="))}
    return {}


def _mistral_3(metadata: Metadata) -> Changes:
    keys = ("mistral3.rope.scaling.beta_fast", "mistral3.rope.scaling.mscale_all_dim", "mistral3.rope.scaling_beta")
    return _unless_named(metadata, "tekken") if _has_vision(metadata) or not metadata.keys().isdisjoint(keys) else {}


def _lfm_2(metadata: Metadata) -> Changes:
    names = {tensor.name for tensor in metadata.tensors}
    return {"pre": "lfm2"} if "output_norm.weight" in names and "token_embd_norm.weight" not in names else {}


def _glm_4_lite(metadata: Metadata) -> Changes:
    key = f"{_PREFIX}eos_token_ids"
    ends = [token for token in metadata[key] if token >= 0] if metadata.types.get(key, "").endswith("int32]") else []
    named = zip(("eot_token_id", "eom_token_id"), ends[1:], strict=False)
    return {"pre": "glm4"} | {name: token for name, token in named if _PREFIX + name not in metadata}


def _unless_named(metadata: Metadata, pre: str) -> Changes:
    return {"pre": pre} if metadata.get(f"{_PREFIX}pre", "") in ("", "default") else {}


def _has_vision(metadata: Metadata) -> bool:
    return any(tensor.name.startswith(("v.", "mm.")) for tensor in metadata.tensors)


def _rows(metadata: Metadata, name: str) -> int | None:
    return next(((*tensor.shape, 1, 1)[1] for tensor in metadata.tensors if tensor.name == name), None)


def _first_tokens(metadata: Metadata, count: int) -> Changes:
    names = (name for name in ("tokens", "scores", "token_type") if _PREFIX + name in metadata)
    return {name: metadata.head(_PREFIX + name, count) for name in names}


_RULES: dict[str, Callable[[Metadata], Changes]] = {
    "bert": _bert,
    "gemma3": _gemma_3,
    "gemma3n": _gemma_3n,
    "gemma4": lambda metadata: {"model": "gemma4"} if metadata.get(f"{_PREFIX}model") == "llama" else {},
    "glm4moelite": _glm_4_lite,
    "glmocr": lambda metadata: {"pre": "chatglm-bpe"} if f"{_PREFIX}pre" in metadata else {},
    "gptoss": lambda metadata: {"pre": "gpt-4o"},
    "lfm2": _lfm_2,
    "llama": _llama_3,
    "mistral3": _mistral_3,
}
