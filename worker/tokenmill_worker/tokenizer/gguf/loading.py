"""Give llama.cpp a GGUF's keys, and ask what it made of them."""

import numpy as np

from tokenmill.pieces import Pieces
from tokenmill_worker.llama import Llama, LoadError
from tokenmill_worker.tokenizer.keys import TokenizerKeys
from tokenmill_worker.tokenizer.vocabulary import SPECIAL, Vocabulary

_VOCABULARY_FAULT = "error loading model vocabulary: "
# What llama.cpp takes where a file names no such token.
_USUAL_UNKNOWN = {"llama": 0, "bert": 100, "t5": 2, "plamo2": 0, "plamo3": 0}
_USUAL_PAD = {"bert": 0, "t5": 0, "plamo2": 3, "plamo3": 3}


def load(keys: TokenizerKeys) -> Llama:
    """Call `keys.check` first, unless these keys have passed it before."""
    # llama.cpp looks at the architecture first, though only a few that it knows matter to the vocabulary.
    for architecture in (None, "llama"):
        try:
            return Llama.from_header(keys.header(architecture=architecture))
        except LoadError as error:
            cause = str(error)
            if cause.startswith(_VOCABULARY_FAULT):
                break
    cause = f"llama.cpp refuses it ({cause.removeprefix(_VOCABULARY_FAULT)})"
    raise keys.error(cause, "It may need a newer tokenmill.") if "(unknown " in cause else keys.error(cause)


def resolve(keys: TokenizerKeys, texts: list[bytes], llama: Llama) -> Vocabulary:
    bos, eos, sep = llama.token("bos"), llama.token("eos"), llama.token("sep")
    if keys.kind == "bert":
        added = {"BOS": bos, "SEP": sep}
    elif keys.kind in ("rwkv", "test"):
        added = {}
    else:
        added = ({"BOS": bos} if llama.adds("bos") else {}) | ({"EOS": eos} if llama.adds("eos") else {})
    for role, token in added.items():
        if token is None:
            raise keys.error(f"it adds {role} to every text, but names no such token")

    attributes, pieces = llama.attributes(), llama.pieces()
    if keys.kind == "rwkv" and (starts := {piece[:1] for piece in pieces} - {*pieces}):
        # llama.cpp would loop for ever on such a byte.
        raise keys.error(f"tokens start with the byte 0x{min(starts).hex()}, which has no token of its own")
    specials = sorted(np.flatnonzero(attributes & SPECIAL).tolist(), key=lambda token: -len(texts[token]))
    # A token that ends generation is special, or is named by a key.
    named = (token for key, token in keys.scalars.items() if key.endswith("_token_id") and isinstance(token, int))
    ends = {token for token in (*specials, *named, eos) if token is not None and 0 <= token < llama.size}
    spaces_each_stretch = keys.kind in ("llama", "t5") and keys.scalars.get("add_space_prefix", keys.kind == "llama")

    def named_or_usual(key: str, usual: dict[str, int]) -> int | None:
        candidates = (keys.scalars.get(key), usual.get(keys.kind))
        return next((token for token in candidates if token is not None and token < llama.size), None)

    return Vocabulary(
        bos=bos,
        eos=eos,
        sep=sep,
        eot=llama.token("eot"),
        pad=named_or_usual("padding_token_id", _USUAL_PAD),
        unknown=named_or_usual("unknown_token_id", _USUAL_UNKNOWN),
        prefix=[token for role, token in added.items() if role == "BOS" and token is not None],
        suffix=[token for role, token in added.items() if role != "BOS" and token is not None],
        adds_space=spaces_each_stretch or keys.marks_first_stretch,
        adds_space_after_special=spaces_each_stretch,
        specials={texts[token]: token for token in specials},
        end_of_generation=sorted(filter(llama.is_end_of_generation, ends)),
        attribute_data=attributes.tobytes(),
        pieces=Pieces.of(pieces),
    )
