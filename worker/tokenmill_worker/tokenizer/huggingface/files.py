"""Reads a tokenizer.json and what lies beside it, from a disk, a server or the Hub."""

import json
from dataclasses import dataclass
from typing import Any

import msgspec
from xxhash import xxh3_128

from tokenmill import storage
from tokenmill.errors import ModelError, NotFoundError, StorageError, TransientError
from tokenmill_worker.tokenizer.huggingface.settings import Json, Settings

MAX_FILE_SIZE = 1 << 28

_MAIN, _TIKTOKEN = "tokenizer.json", "tiktoken.model"
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_MODEL_SETTINGS = ("config.json", "generation_config.json")
_TEMPLATE, _MORE_TEMPLATES = "chat_template.jinja", "additional_chat_templates"


@dataclass(frozen=True)
class Files:
    # On the Hub, this names the commit.
    location: str
    # Where the files were read. For the Hub, that is the library's cache.
    folder: str
    # The tokenizer.json as it stands. `source` is what the library is given.
    tokenizer: bytes
    settings: Settings
    # By "bos", "eos" and "pad": the ids that the model's settings give.
    numbered: dict[str, list[int]]
    chat_templates: dict[str, str]
    # A hash of all the JSON files.
    digest: str
    # Whether the JSON was written by a live object, whose scores the library must get to the last bit.
    exact_scores: bool = False

    @property
    def name(self) -> str:
        return storage.redact(self.location)

    def source(self) -> bytes:
        """The tokenizer.json, with the added tokens that the settings declare."""
        try:
            # The vocabulary is passed over, not parsed.
            stages = msgspec.json.decode(self.tokenizer, type=dict[str, msgspec.Raw])
            own = msgspec.json.decode(stages.get("added_tokens", b"null"), type=list[Json] | None) or []
        except (msgspec.DecodeError, RecursionError):
            return self.tokenizer  # Whoever reads it says what is wrong.
        try:
            tokens = self.settings.added_tokens(own)
            return self.tokenizer if tokens == own else msgspec.json.encode(stages | {"added_tokens": tokens})
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ModelError(
                f"The added tokens of {self.name} cannot be read ({error!r}). "
                f"Check them in {_MAIN}, {_SETTINGS[0]} and {_SETTINGS[2]}."
            ) from None


def read_files(location: str) -> Files:
    is_file = storage.name(location).lower().endswith(".json")
    folder, _, main = location.rpartition("/") if is_file else (location, "", _MAIN)
    # A signature is good for one URL alone.
    is_signed = storage.is_web(location) and "?" in location
    if location.startswith("hf://"):
        from tokenmill.storage import hub

        try:
            patterns = (main, _TIKTOKEN, *_SETTINGS, *_MODEL_SETTINGS, _TEMPLATE, f"{_MORE_TEMPLATES}/*.jinja")
            pinned, folder = hub.download(folder, patterns)
        except NotFoundError as error:
            raise ModelError(f"{error} Check its name and revision. For a local folder, write ./ in front.") from None
        location = storage.join(pinned, main) if is_file else pinned

    tokenizer = _read_main(location if is_signed else storage.join(folder, main), location, folder)
    digest = xxh3_128(tokenizer)

    def read(name: str) -> Json:
        data = None if is_signed else _read_beside(folder, name)
        data = b"{}" if data is None else data
        digest.update(data)
        return parse_json(data, storage.redact(storage.join(folder, name)))

    settings, models = Settings(read), [read(name) for name in _MODEL_SETTINGS]
    numbered = {}
    for role in ("bos", "eos", "pad"):
        found = (model.get(f"{role}_token_id") for model in models)
        ids = (each for value in found for each in (value if isinstance(value, list) else [value]))
        numbered[role] = [each for each in ids if isinstance(each, int)]
    templates = {} if is_signed else _chat_templates(folder, settings.values.get("chat_template"))
    return Files(location, folder, tokenizer, settings, numbered, templates, digest.hexdigest())


def parse_json(data: bytes, name: str) -> Json:
    try:
        # Not orjson, which refuses the Infinity that some models' settings have.
        form = json.loads(data)
    except (ValueError, RecursionError) as error:
        if data.startswith(b"version https://git-lfs"):
            raise ModelError(f"{name} is only a pointer of Git LFS. Run `git lfs pull` in its folder.") from None
        raise ModelError(f"{name} is not JSON ({error}). Download it again.") from None
    if not isinstance(form, dict):
        raise ModelError(f"{name} is not a JSON object. Give the model's {_MAIN}.")
    return form


def _read(location: str) -> bytes:
    entry = storage.stat(location)
    if entry.size > MAX_FILE_SIZE:
        name = storage.redact(location)
        raise ModelError(f"{name} is larger than {MAX_FILE_SIZE >> 20} MiB. Give the model's {_MAIN}.")
    return storage.read(entry).removeprefix(b"\xef\xbb\xbf")


def _read_main(path: str, location: str, folder: str) -> bytes:
    try:
        return _read(path)
    except NotFoundError:
        name = storage.redact(location)
        if name.lower().endswith(".json"):
            raise ModelError(f"{name} does not exist. Give a {_MAIN}, or the folder that holds one.") from None
        raise ModelError(f"{name} has no {_MAIN}. {_advice_without_main(name, folder)}") from None


def _advice_without_main(name: str, folder: str) -> str:
    # Without the model's code, transformers converts any tiktoken.model with Llama 3's split pattern, and says nothing.
    has_own_code = b'"auto_map"' in (_read_beside(folder, _SETTINGS[0]) or b"")
    if has_own_code or _read_beside(folder, _TIKTOKEN) is not None:
        return (
            "Its tokenizer is defined by the model's own code, and one that transformers converts can give other ids. "
            f"Give a GGUF of the model, or a {_MAIN} from its makers."
        )
    source = name.removeprefix("hf://").partition("@")[0]
    return (
        "If the model is a GGUF, name that file. If it has a tokenizer.model, a vocab.json or a vocab.txt, let "
        f"transformers convert that with AutoTokenizer.from_pretrained({source!r}).save_pretrained('DIR'), "
        "and give that folder."
    )


def _read_beside(folder: str, name: str) -> bytes | None:
    try:
        return _read(storage.join(folder, name))
    except StorageError as error:
        # A server in front of S3 says "denied" for a missing file.
        if isinstance(error, NotFoundError) or (storage.is_web(folder) and not isinstance(error, TransientError)):
            return None
        raise


def _chat_templates(folder: str, inline: Any) -> dict[str, str]:
    """Files win over the settings, as in transformers."""
    names = {"default": _TEMPLATE}
    if not storage.is_web(folder):
        found = (storage.name(entry.location) for entry in storage.walk(storage.join(folder, _MORE_TEMPLATES)))
        names |= {name[:-6]: f"{_MORE_TEMPLATES}/{name}" for name in found if name.endswith(".jinja")}
    if files := {name: data for name, path in names.items() if (data := _read_beside(folder, path)) is not None}:
        # transformers reads them as text, which turns CRLF into LF.
        return {name: data.decode(errors="replace").replace("\r\n", "\n") for name, data in files.items()}
    return inline_templates(inline)


def inline_templates(inline: Any) -> dict[str, str]:
    """Those in the settings: one text, or a list with names."""
    listed = inline if isinstance(inline, list) else [{"name": "default", "template": inline}]
    pairs = ((each.get("name"), each.get("template")) for each in listed if isinstance(each, dict))
    return {name: text for name, text in pairs if isinstance(name, str) and isinstance(text, str)}
