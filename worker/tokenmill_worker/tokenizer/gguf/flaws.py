"""Vocabularies that are wrong as published: llama.cpp loads them, and gives ids that the model never saw."""

from tokenmill_worker.tokenizer.keys import TokenizerKeys
from tokenmill_worker.tokenizer.model import Flaw
from tokenmill_worker.tokenizer.vocabulary import UNKNOWN, Vocabulary

# The likely `tokenizer.ggml.pre`. Many families have the architecture "llama", so their tokens are asked first.
_PRE_BY_TOKEN = {
    "<|header_start|>": "llama4",
    "<|start_header_id|>": "llama-bpe",
    "<|START_OF_TURN_TOKEN|>": "command-r",
    "<|channel|>": "gpt-4o",
    "<｜fim▁hole｜>": "deepseek-coder",
    "<SPECIAL_20>": "tekken",
}
_PRE_BY_SIZE = {129_280: "deepseek-v3", 102_400: "deepseek-llm"}
_PRE_BY_ARCHITECTURE = {
    **{name: name for name in ("bloom", "dbrx", "falcon", "jais", "lfm2", "mpt", "olmo", "refact", "starcoder")},
    "chatglm": "chatglm-bpe",
    "glm4": "glm4",
    "gptneox": "olmo",
    "phi2": "phi-2",
    "stablelm": "stablelm2",
    "qwen35": "qwen35",
    "qwen": "qwen2",
}


def find_flaw(keys: TokenizerKeys, vocabulary: Vocabulary) -> Flaw | None:
    if keys.kind == "gpt2" and not keys.pre:
        cause = "has no tokenizer.ggml.pre, so llama.cpp cuts text by a default that the model was not trained with"
        return Flaw(cause, "tokenizer.ggml.pre", _likely_pre(keys, vocabulary), "default")
    # BPE and SPM never give the unknown token for a character.
    if keys.kind in ("bert", "t5") and "unknown_token_id" not in keys.scalars and vocabulary.unknown is not None:
        typed = (token for token in vocabulary.specials.values() if vocabulary.attribute(token) & UNKNOWN)
        spelled = (token for text in ("<unk>", "[UNK]") if (token := vocabulary.token_id(text)) is not None)
        likely, taken = next(spelled, next(typed, None)), vocabulary.unknown
        if likely != taken and (likely is not None or taken == vocabulary.eos):
            what = f"{'its EOS' if taken == vocabulary.eos else 'token'} {vocabulary.spell(taken)!r}"
            cause = f"names no unknown token, so llama.cpp gives {what} for each character that it lacks"
            return Flaw(cause, "tokenizer.ggml.unknown_token_id", "ID" if likely is None else likely, taken)
    return None


def _likely_pre(keys: TokenizerKeys, vocabulary: Vocabulary) -> str:
    architecture = str(keys.general.get("general.architecture"))
    guesses = [
        _PRE_BY_SIZE.get(vocabulary.size),
        *(pre for text, pre in _PRE_BY_TOKEN.items() if vocabulary.token_id(text) is not None),
        *(pre for start, pre in _PRE_BY_ARCHITECTURE.items() if architecture.startswith(start)),
        "smollm" if vocabulary.size == 49_152 else None,
    ]
    # GPT-2's pattern is what `tokenizers` uses where a byte-level model names no other.
    return next(filter(None, guesses), "gpt-2")
