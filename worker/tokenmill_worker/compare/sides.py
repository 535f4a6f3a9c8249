"""A model as its own library tokenizes it, and as transformers does, behind one face."""

import json
import time
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tokenmill import storage
from tokenmill.documents import Chat
from tokenmill.errors import ModelError
from tokenmill.gguf.overrides import Overrides
from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.gguf.model import GGUFModel
from tokenmill_worker.tokenizer.huggingface.model import HuggingFaceModel
from tokenmill_worker.tokenizer.huggingface.settings import Json
from tokenmill_worker.tokenizer.vocabulary import UNUSED

if TYPE_CHECKING:
    from tokenmill_worker.tokenizer.chat import ChatEncoder

# None for a document that cannot be tokenized.
Ids = list[int] | None


class Side:
    def __init__(self, location: str, overrides: Overrides | None = None, messages_field: str | None = None) -> None:
        self.messages_field = messages_field
        self.name = storage.redact(location)
        self.tokenizer = ModelTokenizer(location, overrides=overrides)
        self.vocabulary = vocabulary = self.tokenizer.vocabulary
        model = self.tokenizer.model
        # Only a GGUF has keys, and only a tokenizer.json has files.
        self.keys = model.keys if isinstance(model, GGUFModel) else None
        self.files = model.files if isinstance(model, HuggingFaceModel) else None
        self.tokens = dict(enumerate(map(_text, model.metadata["tokenizer.ggml.tokens"])))
        # The converter fills a vocabulary up to the size of the embedding table with these.
        self.padding = set((vocabulary.attributes & UNUSED).nonzero()[0].tolist())
        self.added = {_text(text): token for text, token in vocabulary.specials.items()}
        roles = {"BOS": vocabulary.bos, "EOS": vocabulary.eos}
        # A tokenizer.json need not say which tokens these are.
        self.roles = {
            role: token
            for role, token in roles.items()
            if not self.files or f"{role.lower()}_token" in self.files.settings.named
        }
        self.prefix, self.suffix = vocabulary.prefix, vocabulary.suffix

    @cached_property
    def merges(self) -> list[str]:
        return list(self.tokenizer.model.metadata.get("tokenizer.ggml.merges", ()))

    @cached_property
    def form(self) -> Json:
        """What the tokenizer.json says, if there is one."""
        return json.loads(self.files.source()) if self.files else {}

    def encode(self, documents: Sequence[str | Chat]) -> list[Ids]:
        """A text gets nothing added, and its control tokens are recognised, as Hugging Face does it."""
        engine = self.tokenizer.engine()
        if chats := [document for document in documents if isinstance(document, Chat)]:
            return _listed(self.chats.encode(engine, chats, training=False, masks=False).tokens)
        batch = TextBatch.of([str(text).encode() for text in documents])
        return _listed(engine.encode(batch, add_special=False, parse_special=True))

    def render(self, chat: Chat) -> str:
        return self.chats.text(chat)

    @cached_property
    def chats(self) -> "ChatEncoder":
        return self.tokenizer.chat_encoder(
            date=time.strftime("%Y-%m-%d"), answer="chosen", messages_field=self.messages_field
        )


class TransformersSide(Side):
    """`AutoTokenizer` may rebuild a tokenizer from its class, and leave steps of the file out or add some."""

    def __init__(self, side: Side, folder: str) -> None:
        from transformers import AutoTokenizer

        vars(self).update(vars(side))
        self.name = "AutoTokenizer"
        try:
            self._auto: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
            backend = getattr(self._auto, "backend_tokenizer", None)
            self.form = json.loads(backend.to_str()) if backend else {}
            plain, whole = (self._auto.encode("a", add_special_tokens=added) for added in (False, True))
            start = next(place for place in range(len(whole) + 1) if whole[place : place + len(plain)] == plain)
        except Exception as error:  # Loading can raise nearly anything.
            cause = str(error).strip().partition("\n")[0]
            raise ModelError(f"transformers cannot load {side.name} ({type(error).__name__}: {cause}).") from None
        self.prefix, self.suffix = whole[:start], whole[start + len(plain) :]
        self.added = self._auto.get_added_vocab()
        self.tokens = side.tokens | {token: text for text, token in self.added.items() if text not in side.added}
        roles = {"BOS": self._auto.bos_token_id, "EOS": self._auto.eos_token_id}
        self.roles = {role: token for role, token in roles.items() if token is not None}

    def encode(self, documents: Sequence[str | Chat]) -> list[Ids]:
        def encode(document: str | Chat) -> Ids:
            try:
                text = self.render(document) if isinstance(document, Chat) else document
                return list(self._auto.encode(text, add_special_tokens=False, verbose=False))
            except Exception:  # Neither a template nor the library has an error class.
                return None

        return list(map(encode, documents))

    def render(self, chat: Chat) -> str:
        options = {"tools": chat.tools, "add_generation_prompt": chat.add_generation_prompt}
        return str(self._auto.apply_chat_template(chat.messages, tokenize=False, **options))


def transformers_folder(side: Side) -> str | None:
    """The folder that transformers can load this side from, if it is installed."""
    if not side.files or storage.is_remote(folder := side.files.folder) or not find_spec("transformers"):
        return None
    is_main = not side.files.location.lower().endswith(".json") or storage.name(side.name) == "tokenizer.json"
    has_settings = any(storage.exists(f"{folder}/{name}") for name in ("tokenizer_config.json", "config.json"))
    return folder if folder and is_main and has_settings else None


def _listed(tokens: Documents) -> list[Ids]:
    return [None if index in tokens.refused else tokens.document(index).tolist() for index in range(len(tokens))]


def _text(data: str | bytes) -> str:
    return data if isinstance(data, str) else data.decode(errors="backslashreplace")
