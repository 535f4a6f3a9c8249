"""A model as a tokenizer: its vocabulary, engines, special tokens, chats and audit.

tokenizer   `Tokenizer`, which everything else calls
model       what it needs of a model; `gguf` is one kind, and `opening` chooses the kind
engines     the native core, and how it is held to a model's own library
chat        templates and masks
"""

from tokenmill_worker.tokenizer.tokenizer import Tokenizer

__all__ = ["Tokenizer"]
