"""A vocabulary of each family and width, with its own library as the source of its ids."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.support import huggingface, small_vocabularies, tiny_models
from tests.support.reference import Reference
from tokenmill import Tokenizer, gguf
from tools.llama_source import vocabulary as shipped


@dataclass(frozen=True)
class Turn:
    """What a chat template writes for one message. `header` has a place for the role."""

    header: str
    end: str
    after: str = ""

    @property
    def template(self) -> str:
        header, prompt = self.header.format("{{ message.role }}"), self.header.format("assistant")
        return (
            f"{{% for message in messages %}}{header}{{{{ message.content }}}}{self.end}{self.after}{{% endfor %}}"
            f"{{% if add_generation_prompt %}}{prompt}{{% endif %}}"
        )


CHATML = Turn("<|im_start|>{}\n", "<|im_end|>", "\n")
LLAMA_3 = Turn("<|start_header_id|>{}<|end_header_id|>\n\n", "<|eot_id|>")
TINY = Turn("<|{}|>", "</s>")


@dataclass(frozen=True, eq=False)
class Vocabulary:
    name: str
    path: Path
    eos_text: str
    # Whether the model's own library puts a token before each text, and one after it.
    adds: tuple[bool, bool]
    turn: Turn | None = None
    # Without one, a job that needs an EOS must be given `eos_text`.
    has_eos: bool = True

    def encode(self, text: str, *, add_special: bool = False, parse_special: bool = False) -> list[int]:
        return self._library(text, add_special=add_special, parse_special=parse_special)

    @cached_property
    def prefix(self) -> list[int]:
        return self.encode("a", add_special=True)[:1] if self.adds[0] else []

    @cached_property
    def suffix(self) -> list[int]:
        return self.encode("a", add_special=True)[-1:] if self.adds[1] else []

    @cached_property
    def eos(self) -> int:
        return self.encode(self.eos_text, parse_special=True)[-1]

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """tokenmill's own, for what the library cannot say: where chunks are cut."""
        return Tokenizer(str(self.path))

    @cached_property
    def _library(self) -> Callable[..., list[int]]:
        if self.path.is_file():
            return Reference(self.path).ids
        oracle = huggingface.Oracle(self.path)
        return lambda text, **options: list(oracle.encode(text, **options).ids)

    def __repr__(self) -> str:
        return self.name


def build_all(folder: Path) -> dict[str, Vocabulary]:
    """Only "decoder" and "encoder" have weights, and only "llama3" has ids of four bytes."""
    llama3 = folder / "llama3.gguf"
    changes = {"tokenizer.chat_template": LLAMA_3.template}
    gguf.write_vocabulary(gguf.read_metadata(shipped("llama-bpe")), llama3, changes=changes)
    pieces = [*(bytes([byte]) for byte in range(256)), *(f" {word}".encode() for word in tiny_models.WORDS)]
    keys = {"model": "rwkv", "tokens": ["<s>", *(repr(piece)[2:-1] for piece in pieces)], "eos_token_id": 0}
    rwkv = small_vocabularies.write(folder / "rwkv.gguf", keys | {"token_type": [3] + [1] * len(pieces)})
    first, both, neither = (True, False), (True, True), (False, False)
    vocabularies = [
        Vocabulary("decoder", tiny_models.decoder(folder / "decoder.gguf"), "</s>", first, TINY),
        Vocabulary("encoder", tiny_models.encoder(folder / "encoder.gguf"), "[SEP]", both, has_eos=False),
        Vocabulary("llama3", llama3, "<|end_of_text|>", first, LLAMA_3),
        Vocabulary("llama2", shipped("llama-spm"), "</s>", first),
        Vocabulary("rwkv", rwkv, "<s>", neither),
        Vocabulary("qwen", huggingface.build("qwen", folder / "qwen"), "</s>", neither, CHATML),
        Vocabulary("t5", huggingface.build("t5", folder / "t5"), "</s>", both),
    ]
    return {each.name: each for each in vocabularies}
