"""Gets an encoding from tiktoken, which downloads it once and keeps it in a cache of its own."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokenmill.errors import ModelError
from tokenmill.models import TIKTOKEN
from tokenmill_worker.tokenizer.model import Source
from tokenmill_worker.tokenizer.tiktoken.model import TiktokenModel

if TYPE_CHECKING:
    from tiktoken import Encoding


@dataclass(frozen=True)
class OwnEncoding(Source):
    """One that a program made, and that tiktoken cannot find by its name."""

    encoding: "Encoding"

    def open(self) -> TiktokenModel:
        return TiktokenModel(f"Encoding({self.encoding.name})", self.encoding)


def open_by_name(location: str) -> TiktokenModel:
    """`tiktoken://` with the name of an encoding, or of a model that uses one."""
    try:
        import tiktoken
    except ImportError:
        raise ModelError(f"{location} needs tiktoken. Install it with `pip install tiktoken`.") from None
    name, names = location.removeprefix(TIKTOKEN), tiktoken.list_encoding_names()
    try:
        name = name if name in names else tiktoken.encoding_name_for_model(name)
    except KeyError:
        raise ModelError(
            f"{location} is no encoding or model that tiktoken knows. "
            f"Name a model such as gpt-4o, or one of {', '.join(names)}."
        ) from None
    try:
        encoding = tiktoken.get_encoding(name)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"tiktoken cannot load {name} ({type(error).__name__}: {error}). Without a network, set TIKTOKEN_CACHE_DIR "
            "to a folder that tiktoken has filled on another machine."
        ) from None
    return TiktokenModel(TIKTOKEN + name, encoding)
