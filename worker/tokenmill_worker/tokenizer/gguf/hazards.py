"""The documents that llama.cpp is never given, because they would end the process or take minutes."""

import re

from tokenmill.lazy import lazy
from tokenmill_worker.tokenizer.engines.base import RefusedError
from tokenmill_worker.tokenizer.keys import BPE_KINDS, TokenizerKeys
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

MAX_DOCUMENT_SIZE = 16 * 2**20  # llama.cpp needs up to 100 bytes of memory for each
MAX_SPECIAL_TOKENS = 100_000
MAX_UNBROKEN = 400_000  # characters; a match spans at most two such runs, and the stack must hold it
MAX_SLOW_RUN = 32_000  # characters, in one run; several count by the sum of their squares

# No split pattern runs on past two of these, but for exaone-moe's, which joins words.
_LAST_WORD_END = re.compile(r"(?s).*[^\s/][ \t\n]")
_LAST_PHRASE_END = re.compile(r"(?s).*(?:[^\s/][\t\n]|[.,;0-9] )")
# Runs on which a split pattern takes quadratic time, by `tokenizer.ggml.pre`.
_SLOW_RUNS = {
    "deepseek-llm": ("spaces", str.isspace),
    "jais-2": ("spaces", str.isspace),
    "superbpe": ("digits", str.isnumeric),
    "tekken-num3": ("digits", str.isnumeric),
}
# SPM takes a character's size from its first byte, whatever follows.
_SPM_CHARACTER = re.compile(rb"(?s)[\0-\xbf]|[\xc0-\xdf].?|[\xe0-\xef].{0,2}|[\xf0-\xff].{0,3}")


class Hazards:
    def __init__(self, keys: TokenizerKeys, vocabulary: Vocabulary) -> None:
        self._keys = keys
        self._vocabulary = vocabulary

    @lazy
    def missing_bytes(self) -> set[int]:
        """SPM spells an unknown character in byte tokens, and aborts if one is missing."""
        if self._keys.kind != "llama":
            return set()
        stored, size = self._keys.array("tokens"), len(b"<0x00>").to_bytes(8, "little")
        absent = (byte for byte in range(256) if size + b"<0x%02X>" % byte not in stored)
        return {byte for byte in absent if bytes([byte]) not in self._texts}

    def check_size(self, size: int) -> None:
        if size > MAX_DOCUMENT_SIZE:
            raise RefusedError(f"it has {size:,} bytes, past the limit of {MAX_DOCUMENT_SIZE >> 20} MiB for llama.cpp")

    def check_runs(self, text: bytes) -> None:
        if self._keys.kind not in BPE_KINDS or len(text) <= MAX_SLOW_RUN:
            return
        characters = text.decode(errors="replace")
        last_end = _LAST_PHRASE_END if self._keys.pre == "exaone-moe" else _LAST_WORD_END
        position = 0
        while len(characters) - position > MAX_UNBROKEN:
            if not (match := last_end.match(characters, position, position + MAX_UNBROKEN + 1)):
                raise RefusedError(
                    f"it has an unbroken run of over {MAX_UNBROKEN:,} characters, too long for llama.cpp"
                )
            position = match.end()
        if self._keys.pre in _SLOW_RUNS:
            name, belongs = _SLOW_RUNS[self._keys.pre]
            members = "".join(filter(belongs, set(characters)))
            runs = re.findall(f"[{members}]{{16,}}", characters) if members else []
            if sum(len(run) ** 2 for run in runs) > MAX_SLOW_RUN**2:
                raise RefusedError(f"it has runs of {name} so long that llama.cpp would stall")

    def check_characters(self, text: bytes) -> None:
        if self.missing_bytes:
            escaped = (b" " * self._vocabulary.adds_space + text).replace(b" ", "▁".encode())
            for character in sorted({match[0] for match in _SPM_CHARACTER.finditer(escaped)} - self._texts):
                if not self.missing_bytes.isdisjoint(character):
                    raise RefusedError(f"the vocabulary has no token for {character.decode(errors='replace')!r}")
        # This splitter leaves spaces in the words, unless the kind of the same name has removed them.
        keeps_spaces = self._keys.pre == "whitespace" and self._keys.kind in ("gpt2", "hybriddna")
        if keeps_spaces and re.search(r"\s | \s", text.decode(errors="replace")):
            raise RefusedError("it has spaces in a row, on which llama.cpp aborts with this vocabulary")

    @lazy
    def _texts(self) -> set[bytes]:
        return set(self._keys.texts())
