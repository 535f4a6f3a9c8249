"""A tiktoken encoding's vocabulary, fingerprint and engines."""

import hashlib
from typing import TYPE_CHECKING

import numpy as np
from msgspec import msgpack
from xxhash import xxh3_128_hexdigest

from tokenmill.errors import ModelError
from tokenmill.pieces import Pieces
from tokenmill_worker.tokenizer.engines.native import Screen, UnsupportedError
from tokenmill_worker.tokenizer.huggingface.vocabulary import MAX_TOKENS, TURN_ENDS
from tokenmill_worker.tokenizer.made_keys import MadeKeys
from tokenmill_worker.tokenizer.model_cache import cached
from tokenmill_worker.tokenizer.screened_model import Resolved, ScreenedModel
from tokenmill_worker.tokenizer.tiktoken import translation
from tokenmill_worker.tokenizer.tiktoken.engine import TiktokenEngine
from tokenmill_worker.tokenizer.vocabulary import CONTROL, NORMAL, UNUSED, Vocabulary

if TYPE_CHECKING:
    from tiktoken import Encoding


class TiktokenModel(ScreenedModel):
    def __init__(self, location: str, encoding: "Encoding") -> None:
        from tiktoken import __version__

        self.library_build = f"tiktoken-{__version__}"
        content = msgpack.encode([encoding._pat_str, encoding._mergeable_ranks, encoding._special_tokens])
        name = f"{xxh3_128_hexdigest(content)}.{self.library_build}"
        resolved = cached(name, Resolved, lambda: _resolve(location, encoding))
        super().__init__(location, resolved, TiktokenEngine(encoding, resolved.vocabulary), {})


def _resolve(location: str, encoding: "Encoding") -> Resolved:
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
    return Resolved(vocabulary, hashlib.sha256(content).hexdigest()[:32], keys, screen)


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
