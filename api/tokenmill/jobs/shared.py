"""The types and help of the fields that both small and long jobs have."""

from typing import Annotated, Literal

from msgspec import Meta

from tokenmill.errors import UsageError
from tokenmill.wording import option

ContextLength = Annotated[int, Meta(ge=2)]
EngineChoice = Literal["auto", "native", "llama.cpp", "tokenizers", "tiktoken"]
Overrides = dict[str, str | int | bool]
Pooling = Literal["mean", "cls", "last"]

ADD_SPECIAL = "the BOS and EOS that the model adds"
CHAT_TEMPLATE = "a Jinja template in place of the model's"
CONTEXT = "tokens read at once (default: the model's, up to 8192)"
ENGINE = "what tokenizes; auto is the native core where it agrees with the model's own library"
MODEL = "a GGUF, a Hugging Face OWNER/NAME, folder or tokenizer.json, or tiktoken://NAME; on a fleet, the served name"
MODEL_WITH_WEIGHTS = "a GGUF file with weights; on a fleet, the served name"
OUT = "a folder or s3:// URL; a second run resumes"
OVERRIDES = "keys of the GGUF's vocabulary to change, such as tokenizer.ggml.pre"
PARSE_SPECIAL = "recognise control tokens that the text spells out"
POOLING = "how the tokens' vectors become one (default: the model's own)"
PREFIX = 'what the model expects before each text, such as "passage: "'
TEMPLATE_VARS = "variables for the chat template"

# The heading of the flags that are about running weights.
THE_MODEL = "the model"


def check_column(name: str | None) -> None:
    if name is not None and name.strip().lower() in ("", "text", "length"):
        raise UsageError(f"A new column cannot be called {name!r}. Give another {option('column')}.")


def check_overrides(overrides: Overrides) -> None:
    if overrides != {}:
        # Most jobs have none, and need not import the GGUF parser.
        from tokenmill.gguf import overrides as keys

        keys.check_overrides(overrides)
