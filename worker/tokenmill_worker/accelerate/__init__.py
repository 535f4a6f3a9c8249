"""Other libraries' tokenizers, with their encoding calls on our core.

views         how an object gets faster methods and keeps its class and state
transformers  a transformers tokenizer; `following` keeps the core in step with it, and `rows` shapes a batch
tiktoken      a `tiktoken.Encoding`
llama         a `llama_cpp.Llama`

A faster method takes only the calls whose answer it knows to be the original's, and hands the others to the original.
"""

from importlib import import_module
from typing import Any

from tokenmill.errors import UsageError
from tokenmill.models import library_of
from tokenmill_worker.accelerate.views import View

_MODULES = {"transformers": "transformers", "tiktoken": "tiktoken", "llama_cpp": "llama"}


def accelerate(original: Any) -> Any:
    if isinstance(original, View):
        return original
    if (library := library_of(original)) is None:
        raise UsageError(
            "accelerate takes a transformers tokenizer, a tiktoken.Encoding or a llama_cpp.Llama, "
            f"not a {type(original).__name__}. For a model's files, use Tokenizer."
        )
    return import_module(f"{__name__}.{_MODULES[library]}").accelerate(original)
