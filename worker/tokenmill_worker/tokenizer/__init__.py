"""A model as a tokenizer: its vocabulary, engines, special tokens, chats and audit.

tokenizer   `ModelTokenizer`, which everything else calls
model       what it needs of a model; `gguf`, `huggingface` and `tiktoken` are its kinds, and `opening` chooses
engines     the native core, and how it is held to a model's own library
spans       how tokens are laid on their text where a library does not say; `offsets` gives users the result
shortcuts   short ways for one small document; `squeezed` is the one for Unigram's offsets
streams     decoding one id at a time
chat        templates and masks
"""

from tokenmill_worker.tokenizer.tokenizer import ModelTokenizer

__all__ = ["ModelTokenizer"]
