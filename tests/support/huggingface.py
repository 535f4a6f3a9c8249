"""Small Hugging Face tokenizers in the manner of well-known ones, and the library's own answers for any file."""

import base64
import json
from functools import cache
from pathlib import Path
from typing import Any

import tokenizers

from bench.tokenizer_json import merges_from_scores
from tests.support.small_vocabularies import BYTE_SPELLINGS
from tokenmill import read_metadata
from tools.llama_source import vocabulary

Json = dict[str, Any]

TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_SIZE = 6000
_ENDINGS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = (f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*")
_SIGNS, _SLASHES = r" ?[^\s\p{L}\p{N}]+[\r\n]*", r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
PATTERNS = {
    "llama3": [(_ENDINGS, _LEAD + r"\p{L}+", r"\p{N}{1,3}", _SIGNS, _SPACES)],
    "qwen": [(_ENDINGS, _LEAD + r"\p{L}+", r"\p{N}", _SIGNS, _SPACES)],
    "qwen35": [(_ENDINGS, _LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", _SPACES)],
    "gpt-oss": [(*(f"{word}{_ENDINGS}?" for word in _CASED), r"\p{N}{1,3}", _SLASHES, _SPACES)],
    "tekken": [(*_CASED, r"\p{N}", _SLASHES, _SPACES)],
    "deepseek": [
        (r"\p{N}{1,3}",),
        ("[一-龥぀-ゟ゠-ヿ]+",),
        (
            "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+",
            "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
        ),
    ],
    "unknown-split": [(r"\w+", r"\W")],
}
NATIVE = (*list(PATTERNS)[:-1], "smollm", "pythia", "llama2", "mistral", "gemma", "bert", "bert-cased", "t5", "flan")


def added(content: str, **flags: bool) -> Json:
    usual = {"special": True, "normalized": False, "lstrip": False, "rstrip": False, "single_word": False}
    return {"content": content, **usual, **flags}


def _byte_level(use_regex: bool) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": use_regex}


@cache
def _keys(name: str) -> Json:
    metadata = read_metadata(vocabulary(name))
    return {key.removeprefix("tokenizer.ggml."): metadata[key] for key in metadata}


def _bytes_form(name: str) -> Json:
    # SmolLM2 has no token for some bytes.
    tokens = dict.fromkeys(
        text for byte, text in enumerate(BYTE_SPELLINGS) if name != "smollm" or byte not in (4, 0xF1)
    )
    merges = []
    for merge in _keys("llama-bpe")["merges"][: 3 * _SIZE]:
        if all(part in tokens for part in merge.split(" ")):
            tokens[merge.replace(" ", "")] = None
            merges.append(merge if name == "pythia" else merge.split(" "))
    splits = [
        {"type": "Split", "pattern": {"Regex": "|".join(choices)}, "behavior": "Isolated", "invert": False}
        for choices in PATTERNS.get(name, ())
    ]
    digits = [{"type": "Digits", "individual_digits": True}] * (name == "smollm")
    more = [added("<tool>", special=False), added("<mask>", lstrip=True), added("ab>", special=False)]
    more += [added("<ab", special=False), added("MARK", single_word=True), added("<|<tool>|>")]
    spaces = [added(" " * count, special=False, normalized=True) for count in range(24, 1, -1)]
    return {
        "normalizer": {"type": "NFC"} if name in ("qwen", "qwen35", "pythia") else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*digits, *splits, _byte_level(not splits)]},
        "decoder": _byte_level(True),
        "added_tokens": {"qwen": more, "pythia": spaces}.get(name, []),
        "model": {"type": "BPE", "vocab": list(tokens), "merges": merges, "ignore_merges": name == "llama3"},
    }


def _metaspace(scheme: str, split: bool) -> Json:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def _characters_form(name: str) -> Json:
    keys = _keys("llama-spm")
    kept = [token for token, text in enumerate(keys["tokens"]) if token < _SIZE or len(text) == 1]
    tokens, scores, types = ([keys[key][token] for token in kept] for key in ("tokens", "scores", "token_type"))
    merges = merges_from_scores(tokens, scores, types)
    if name == "gemma":
        tokens, merges = [*tokens, "\n", "\n\n"], [*merges, ["\n", "\n"]]
    escape = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    prepended = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, escape]}
    model = {"type": "BPE", "vocab": tokens, "merges": merges, "unk_token": "<unk>"}
    return {
        "normalizer": {"llama2": prepended, "gemma": escape}.get(name),
        "pre_tokenizer": _metaspace("first", False) if name == "mistral" else None,
        "added_tokens": [added("<unk>"), added("<|end|>", rstrip=True), added("<tool>", special=False)],
        "model": model | {"byte_fallback": True, "fuse_unk": True},
    }


def _wordpiece_form(name: str) -> Json:
    tokens = [text[1:] if text[0] == "▁" else f"##{text}" for text in _keys("bert-bge")["tokens"][999:]]
    bert = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": name == "bert"}
    model = {"type": "WordPiece", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {
        "normalizer": {"type": "BertNormalizer", **bert},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "added_tokens": [added("[UNK]")],
        "model": model | {"vocab": ["[UNK]", *tokens[:_SIZE], *tokens[-1000:]], "unk_token": "[UNK]"},
    }


def _unigram_form(name: str) -> Json:
    keys = _keys("nomic-bert-moe")
    pairs = zip(keys["tokens"], keys["scores"], keys["token_type"], strict=True)
    pieces = [[text, score] for text, score, kind in pairs if kind == 1 and text not in ("<s>", "</s>", "<unk>")]
    charsmap = base64.b64encode(bytes(byte & 255 for byte in keys["precompiled_charsmap"])).decode()
    squeeze = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
    normalizers = [{"type": "Precompiled", "precompiled_charsmap": charsmap}] + [squeeze] * (name == "flan")
    splitters = [{"type": "WhitespaceSplit"}] * (name == "t5") + [_metaspace("always", True)]
    vocab = [[text, 0.0] for text in ("<unk>", "<s>", "</s>", "<pad>")] + pieces[:_SIZE]
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "added_tokens": [added("<unk>"), added("<pad>")],
        "model": {"type": "Unigram", "unk_id": 0, "vocab": vocab},
    }


def build(name: str, folder: Path) -> Path:
    """A folder as transformers saves it. BOS is `<s>` and EOS is `</s>`; both are added but in "smollm" and "qwen"."""
    forms = dict.fromkeys(("llama2", "mistral", "gemma"), _characters_form)
    forms |= dict.fromkeys(("bert", "bert-cased"), _wordpiece_form) | dict.fromkeys(
        ("t5", "flan", "unsqueezed"), _unigram_form
    )
    form = {"version": "1.0", "decoder": None} | forms.get(name, _bytes_form)(name)
    form["added_tokens"] += map(added, ("<s>", "</s>", "<|im_start|>", "<|im_end|>"))
    model = form["model"]
    ids = {each if isinstance(each, str) else each[0]: token for token, each in enumerate(model["vocab"])}
    if model["type"] != "Unigram":
        model["vocab"] = dict(ids)
    for token in form["added_tokens"]:
        token["id"] = ids.setdefault(token["content"], len(ids))
    ends = {"type": "BertProcessing", "cls": ["<s>", ids["<s>"]], "sep": ["</s>", ids["</s>"]]}
    form["post_processor"] = None if name in ("smollm", "qwen") else ends
    form["truncation"] = {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(form))
    settings = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


class Oracle:
    """The installed `tokenizers`, with none of tokenmill between."""

    def __init__(self, folder: Path, **changes: Any) -> None:
        form = json.loads((folder / "tokenizer.json").read_bytes()) | {"truncation": None, "padding": None}
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(form | changes))
        self.is_old = not hasattr(tokenizer, "compile")
        self.tokenizer = tokenizer if self.is_old else tokenizer.compile()

    def encode(self, text: str, *, add_special: bool = True, parse_special: bool = False) -> Any:
        if not self.is_old:
            return self.tokenizer.encode(text, add_special_tokens=add_special, encode_special_tokens=not parse_special)
        self.tokenizer.encode_special_tokens = not parse_special
        return self.tokenizer.encode(text, add_special_tokens=add_special)

    def decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=False)
