"""A tokenizer.json in the keys of a GGUF, which is how the core takes a vocabulary."""

import base64
from typing import Any

from tokenmill_worker.tokenizer.engines.native import UnsupportedError
from tokenmill_worker.tokenizer.huggingface.settings import Json
from tokenmill_worker.tokenizer.huggingface.vocabulary import (
    is_byte_level,
    merges_of,
    model_kind,
    prepend_scheme,
    steps,
)
from tokenmill_worker.tokenizer.vocabulary import SPACE_MARK, SPECIAL, USER_DEFINED, Vocabulary

_ENDINGS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_SIGNS = r"| ?[^\s\p{L}\p{N}]+[\r\n]*"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = _LEAD + _UPPER + "*" + _LOWER + "+%s|" + _LEAD + _UPPER + "+" + _LOWER + "*%s|"
_SLASHES = r"| ?[^\s\p{L}\p{N}]+[\r\n/]*"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_DEEPSEEK = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*"
)
# The patterns that a file splits by, one after the other, and the core's name for them.
SPLITS = {
    (_GPT2,): "gpt-2",
    (r"\p{N}", _GPT2): "smollm",
    (_ENDINGS + "|" + _LEAD + r"\p{L}+|\p{N}{1,3}" + _SIGNS + _SPACES,): "llama-bpe",
    (_ENDINGS + "|" + _LEAD + r"\p{L}+|\p{N}" + _SIGNS + _SPACES,): "qwen2",
    (_ENDINGS + "|" + _LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + _SPACES,): "qwen35",
    (_CASED % (f"{_ENDINGS}?", f"{_ENDINGS}?") + r"\p{N}{1,3}" + _SLASHES + _SPACES,): "gpt-4o",
    (_CASED % ("", "") + r"\p{N}" + _SLASHES + _SPACES,): "tekken",
    (r"\p{N}{1,3}", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+", _DEEPSEEK + _SPACES): "deepseek-v3",
}
NORMAL_FORMS = ("NFC", "NFKC", "NFD", "NFKD")
_ESCAPE = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
_SQUEEZE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
_PREPEND = {"type": "Prepend", "prepend": SPACE_MARK}

Keys = dict[str, Any]


def arrays(form: Json, vocabulary: Vocabulary, texts: list[str]) -> Keys:
    """The tokens, spelled as in a GGUF, with their merges or scores."""
    model, kind = form["model"], model_kind(form["model"])
    if kind == "WordPiece":
        marker = model["continuing_subword_prefix"]

        def respell(token: int, text: str) -> str:
            if vocabulary.attribute(token) & SPECIAL:
                return text
            # A GGUF marks the pieces that start a word. The library handles text that has the mark itself.
            text = text.replace(SPACE_MARK, "\ufffd")
            return text.removeprefix(marker) if text.startswith(marker) and text != marker else SPACE_MARK + text

        return {"model": "bert", "tokens": [respell(token, text) for token, text in enumerate(texts)]}
    if kind == "Unigram":
        scores = [float(score) for _, score in model["vocab"]]
        return {"model": "t5", "tokens": texts, "scores": scores + [0.0] * (len(texts) - len(scores))}
    # Of a merge that is listed twice, the library keeps the last.
    merges = list(dict.fromkeys(" ".join(pair) for pair in reversed(merges_of(model))))[::-1]
    return {"model": "gpt2", "tokens": texts, "merges": merges}


def settings(form: Json, vocabulary: Vocabulary, texts: list[str]) -> Keys:
    """What makes the core follow the file's steps. Raises UnsupportedError if nothing does."""
    model, kind = form["model"], model_kind(form["model"])
    normalizers, splitters = (list(steps(form.get(stage))) for stage in ("normalizer", "pre_tokenizer"))
    _require(kind in _KINDS, f"the model {kind}")
    # Whisper has an empty token, which no merge gives.
    _require(not any("\0" in text for text in texts) and (all(texts) or is_byte_level(form)), "empty tokens or NULs")
    if isinstance(ids := model["vocab"], dict):
        _require(all(texts[token] == text for text, token in ids.items()), "ids that stand for two tokens")
    keeps_text = all(step["type"] in NORMAL_FORMS for step in normalizers)
    found_late = [added for added in form.get("added_tokens") or () if added.get("normalized")]
    # MPNet has such a control token, which the screen can watch for by its first sign.
    is_watched = kind == "WordPiece" and all(
        each["special"] and each["content"].startswith(("<", "[")) for each in found_late
    )
    _require(keeps_text or not found_late or is_watched, "added tokens that are found in normalized text")
    keys = _KINDS[kind](form, normalizers, splitters)
    if kind == "BPE":
        _require(not model.get("continuing_subword_prefix") and not model.get("end_of_word_suffix"), "marked words")
        _require(not any(" " in part for pair in merges_of(model) for part in pair), "merges with spaces")
    if keys.get("pre") == "sarvam-moe":
        _require({f"<0x{byte:02X}>" for byte in range(256)} <= set(texts), "BPE without a token for every byte")
        _require(not any("\n" in text and text.strip("\n") for text in texts), "tokens that run across lines")
    if kind == "Unigram":
        _require(not (vocabulary.attributes & USER_DEFINED).any(), "Unigram with added tokens that are not special")
        _require(not any(SPACE_MARK in text[1:] for text in texts), "Unigram with pieces of several words")
        _require(SPACE_MARK in texts, "Unigram without a piece for a space")
    return keys


def _require(holds: object, what: str) -> None:
    if not holds:
        raise UnsupportedError(f"the core does not have {what}")


def _require_steps(holds: object, normalizers: list[Json], splitters: list[Json]) -> None:
    _require(holds, f"this chain of steps: {', '.join(step['type'] for step in normalizers + splitters) or 'none'}")


def _bpe(form: Json, normalizers: list[Json], splitters: list[Json]) -> Keys:
    model = form["model"]
    if is_byte_level(form):
        _require_steps(
            len(normalizers) < 2 and all(step["type"] in NORMAL_FORMS for step in normalizers), normalizers, splitters
        )
        _require_steps(splitters and splitters[-1]["type"] == "ByteLevel", normalizers, splitters)
        _require(not splitters[-1].get("add_prefix_space", True), "byte-level BPE with a space in front")
        patterns = [*map(_pattern, splitters[:-1]), *[_GPT2] * splitters[-1].get("use_regex", True)]
        _require(pre := SPLITS.get(tuple(patterns)), "this file's split pattern")
        return {"pre": pre, "json.ignore_merges": bool(model.get("ignore_merges"))}

    _require(model.get("byte_fallback") and not model.get("ignore_merges"), "this kind of BPE over characters")
    # Gemma splits at spaces after it has replaced them all.
    if _ESCAPE in normalizers:
        splitters = [step for step in splitters if step.get("pattern") != {"String": " "} or step.get("invert")]
    if not splitters and normalizers in ([_ESCAPE], [_PREPEND, _ESCAPE]):
        return {"pre": "sarvam-moe", "json.prepend": _PREPEND in normalizers}
    _require_steps(not normalizers and len(splitters) == 1, normalizers, splitters)
    _require_steps(_is_metaspace(splitters[0], "first", "never") and splitters[0].get("split") is False, [], splitters)
    return {"pre": "sarvam-moe", "metaspace.prepend_scheme": prepend_scheme(splitters[0])}


def _pattern(step: Json) -> str:
    if step["type"] == "Digits" and step.get("individual_digits"):
        return r"\p{N}"
    pattern = step.get("pattern", {}).get("Regex")
    if not isinstance(pattern, str):
        return ""
    # Keeping only the matches is the same, for the patterns that match all of any text.
    keeps_matches = (step["behavior"], step["invert"]) == ("Removed", True) and pattern.startswith((_ENDINGS, _LEAD))
    isolates = step["behavior"] == "Isolated" and not step["invert"]
    return pattern.replace("\r", r"\r").replace("\n", r"\n") if isolates or keeps_matches else ""


def _is_metaspace(step: Json, *schemes: str) -> bool:
    return step["type"] == "Metaspace" and step.get("replacement") == SPACE_MARK and prepend_scheme(step) in schemes


def _wordpiece(form: Json, normalizers: list[Json], splitters: list[Json]) -> Keys:
    kinds = [step["type"] for step in normalizers + splitters]
    _require_steps(kinds == ["BertNormalizer", "BertPreTokenizer"], normalizers, splitters)
    [bert], model = normalizers, form["model"]
    usual = bert["clean_text"] and bert["handle_chinese_chars"] and model["max_input_chars_per_word"] == 100
    _require(usual and model["continuing_subword_prefix"] == "##", "WordPiece with other settings than BERT's")
    strips = bert["lowercase"] if bert.get("strip_accents") is None else bert["strip_accents"]
    return {"normalizer.lowercase": bert["lowercase"], "normalizer.strip_accents": strips, "json.limit_words": True}


def _unigram(form: Json, normalizers: list[Json], splitters: list[Json]) -> Keys:
    kinds = [step["type"] for step in normalizers + splitters]
    # Flan-T5 squeezes spaces where T5 splits at them, and so keeps one at the end of a text.
    squeezes = kinds == ["Precompiled", "Replace", "Metaspace"] and normalizers[1] == _SQUEEZE
    _require_steps(squeezes or kinds == ["Precompiled", "WhitespaceSplit", "Metaspace"], normalizers, splitters)
    _require_steps(_is_metaspace(splitters[-1], "always"), normalizers, splitters)
    _require(not form["model"].get("byte_fallback"), "Unigram with byte tokens")
    charsmap = list(base64.b64decode(normalizers[0]["precompiled_charsmap"]))
    return {
        "precompiled_charsmap": charsmap,
        "add_space_prefix": True,
        "remove_extra_whitespaces": True,
        "json.keep_last_space": squeezes,
        "json.split_words": not squeezes or splitters[-1].get("split", True),
    }


_KINDS = {"BPE": _bpe, "WordPiece": _wordpiece, "Unigram": _unigram}
