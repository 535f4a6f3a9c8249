"""A transformers tokenizer as it stands, which can differ from the files that it was loaded from."""

from dataclasses import dataclass
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from tokenmill.errors import UsageError
from tokenmill_worker.tokenizer.huggingface.files import Files, inline_templates
from tokenmill_worker.tokenizer.huggingface.model import HuggingFaceModel
from tokenmill_worker.tokenizer.huggingface.settings import Settings
from tokenmill_worker.tokenizer.model import Source


class _WholeFiles(Files):
    def source(self) -> bytes:
        """The object has added its tokens already. One that it only names is no token of its own."""
        return self.tokenizer


@dataclass(frozen=True, repr=False)
class Snapshot(Source):
    """The JSON of the object's tokenizer.json and tokenizer_config.json."""

    name: str
    tokenizer: bytes
    settings: bytes

    @classmethod
    def of(cls, tokenizer: Any) -> "Snapshot":
        name = type(tokenizer).__name__
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise UsageError(
                f"This {name} is no tokenizer that runs on the tokenizers library. Give one that does, or a GGUF."
            )
        # Truncation and padding are whatever the last call left, and change no token.
        stages = msgspec.json.decode(tokenizer.backend_tokenizer.to_str(), type=dict[str, msgspec.Raw])
        form = stages | {"truncation": None, "padding": None}
        templates = tokenizer.chat_template
        if isinstance(templates, dict):
            templates = [{"name": key, "template": text} for key, text in templates.items()]
        settings = {**tokenizer.special_tokens_map, "chat_template": templates, "tokenizer_class": "TokenizersBackend"}
        return cls(f"{name}({tokenizer.name_or_path})", msgspec.json.encode(form), msgspec.json.encode(settings))

    def open(self) -> HuggingFaceModel:
        config = msgspec.json.decode(self.settings)
        files = _WholeFiles(
            location=self.name,
            folder="",
            tokenizer=self.tokenizer,
            settings=Settings(lambda file: config if file == "tokenizer_config.json" else {}),
            numbered={},
            chat_templates=inline_templates(config["chat_template"]),
            digest=xxh3_128_hexdigest(self.tokenizer + self.settings),
            exact_scores=True,
        )
        return HuggingFaceModel(files)
