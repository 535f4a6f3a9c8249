"""A tiktoken encoding's vocabulary, fingerprint and engines."""

import hashlib
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct, msgpack
from xxhash import xxh3_128_hexdigest

from tokenmill.errors import ModelError
from tokenmill.pieces import Pieces
from tokenmill_worker.tokenizer.engines.native import Screen, UnsupportedError
from tokenmill_worker.tokenizer.engines.screened import ScreenedEngine
from tokenmill_worker.tokenizer.huggingface.vocabulary import MAX_TOKENS, TURN_ENDS
from tokenmill_worker.tokenizer.made_keys import MadeKeys
from tokenmill_worker.tokenizer.model import Model
from tokenmill_worker.tokenizer.model_cache import cached
from tokenmill_worker.tokenizer.tiktoken import translation
from tokenmill_worker.tokenizer.tiktoken.engine import TiktokenEngine
from tokenmill_worker.tokenizer.vocabulary import CONTROL, NORMAL, UNUSED, Vocabulary

if TYPE_CHECKING:
    from tiktoken import Encoding


class _Resolved(Struct, frozen=True):
    vocabulary: Vocabulary
    fingerprint: str
    keys: MadeKeys
    # Or why the core cannot take this encoding.
    screen: Screen | str


class TiktokenModel(Model):
    def __init__(self, location: str, encoding: "Encoding") -> None:
        from tiktoken import __version__

        self.library_build = f"tiktoken-{__version__}"
        content = msgpack.encode([encoding._pat_str, encoding._mergeable_ranks, encoding._special_tokens])
        name = f"{xxh3_128_hexdigest(content)}.{self.library_build}"
        self._resolved = cached(name, _Resolved, lambda: _resolve(location, encoding))
        self._reference = TiktokenEngine(encoding, self.vocabulary)
        super().__init__(location, self._resolved.keys.for_users({}))

    @property
    def vocabulary(self) -> Vocabulary:
        return self._resolved.vocabulary

    @property
    def fingerprint(self) -> str:
        return self._resolved.fingerprint

    @property
    def reference(self) -> TiktokenEngine:
        return self._reference

    def native(self) -> ScreenedEngine:
        keys, screen = self._resolved.keys, self._resolved.screen
        if isinstance(screen, str):
            raise UnsupportedError(screen)
        return ScreenedEngine(keys.for_core(self.location), self.vocabulary, screen, self.reference)


def _resolve(location: str, encoding: "Encoding") -> _Resolved:
    if encoding.n_vocab > MAX_TOKENS:
        raise ModelError(f"{location} has ids up to {encoding.n_vocab:,}, and tokenmill takes {MAX_TOKENS:,} ids.")
    vocabulary = _vocabulary(encoding)
    values = {"model": "gpt2", "tokens": translation.spelled_tokens(vocabulary)}
    screen: Screen | str
    try:
        keys = MadeKeys.of(values | translation.settings(encoding), location)
        keys.try_core(location, vocabulary)
        screen = translation.build_screen(vocabulary)
    except UnsupportedError as error:
        keys, screen = MadeKeys.of(values, location), str(error)
    content = msgpack.encode([encoding._pat_str, vocabulary.pieces, sorted(vocabulary.specials.items())])
    return _Resolved(vocabulary, hashlib.sha256(content).hexdigest()[:32], keys, screen)


def _vocabulary(encoding: "Encoding") -> Vocabulary:
    pieces, attributes = [b""] * encoding.n_vocab, np.full(encoding.n_vocab, UNUSED, np.uint32)
    specials = {text.encode(): token for text, token in encoding._special_tokens.items()}
    # Backwards, so that an id with two spellings is written in the first.
    for tokens, attribute in ((specials, CONTROL), (encoding._mergeable_ranks, NORMAL)):
        attributes[list(tokens.values())] = attribute
        for piece, token in reversed(tokens.items()):
            pieces[token] = piece
    return Vocabulary(
        bos=specials.get(b"<|startoftext|>"),
        eos=specials.get(b"<|endoftext|>"),
        sep=None,
        eot=None,
        pad=None,
        unknown=None,
        prefix=[],
        suffix=[],
        adds_space=False,
        adds_space_after_special=False,
        specials=dict(sorted(specials.items(), key=lambda special: -len(special[0]))),
        end_of_generation=sorted(token for text, token in specials.items() if text.decode() in TURN_ENDS),
        attribute_data=attributes.tobytes(),
        pieces=Pieces.of(pieces),
    )
