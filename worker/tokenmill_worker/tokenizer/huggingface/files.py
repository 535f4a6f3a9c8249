"""Reads a tokenizer.json and what lies beside it, from a disk, a server or the Hub."""

import json
from dataclasses import dataclass
from typing import Any

from tokenmill import storage
from tokenmill.errors import ModelError, NotFoundError, StorageError, TransientError

MAX_FILE_SIZE = 1 << 28

_MAIN = "tokenizer.json"
# A later file's keys win, as in transformers.
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "chat_template.json")
_MODEL_SETTINGS = ("config.json", "generation_config.json")
_TEMPLATE, _MORE_TEMPLATES = "chat_template.jinja", "additional_chat_templates"

Json = dict[str, Any]


@dataclass(frozen=True)
class Files:
    # On the Hub, this names the commit.
    location: str
    # Where the files were read. For the Hub, that is the library's cache.
    folder: str
    tokenizer: bytes
    # By "bos" and "eos": the token's text, if the tokenizer's settings name one.
    named: dict[str, str]
    # Likewise, the ids that the model's settings give.
    numbered: dict[str, list[int]]
    chat_templates: dict[str, str]

    @property
    def name(self) -> str:
        return storage.redact(self.location)


def read_files(location: str) -> Files:
    is_file = storage.name(location).lower().endswith(".json")
    folder, _, main = location.rpartition("/") if is_file else (location, "", _MAIN)
    if storage.is_web(location) and "?" in location:
        # A signature is good for one URL alone.
        return Files(location, "", _read_main(location, location), {}, {}, {})
    if location.startswith("hf://"):
        from tokenmill.storage import hub

        try:
            patterns = (main, *_SETTINGS, *_MODEL_SETTINGS, _TEMPLATE, f"{_MORE_TEMPLATES}/*.jinja")
            pinned, folder = hub.download(folder, patterns)
        except NotFoundError as error:
            raise ModelError(f"{error} Check its name and revision. For a local folder, write ./ in front.") from None
        location = storage.join(pinned, main) if is_file else pinned

    tokenizer = _read_main(storage.join(folder, main), location)
    settings: Json = {}
    for name in _SETTINGS:
        settings |= {key: value for key, value in _read_json(folder, name).items() if value is not None}
    models = [_read_json(folder, name) for name in _MODEL_SETTINGS]
    named, numbered = {}, {}
    for role in ("bos", "eos"):
        token = settings.get(f"{role}_token")
        if isinstance(text := token.get("content") if isinstance(token, dict) else token, str):
            named[role] = text
        found = (model.get(f"{role}_token_id") for model in models)
        ids = (each for value in found for each in (value if isinstance(value, list) else [value]))
        numbered[role] = [each for each in ids if isinstance(each, int)]
    return Files(location, folder, tokenizer, named, numbered, _chat_templates(folder, settings.get("chat_template")))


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


def _read_main(path: str, location: str) -> bytes:
    try:
        return _read(path)
    except NotFoundError:
        name = storage.redact(location)
        if name.lower().endswith(".json"):
            raise ModelError(f"{name} does not exist. Give a {_MAIN}, or the folder that holds one.") from None
        source = name.removeprefix("hf://").partition("@")[0]
        raise ModelError(
            f"{name} has no {_MAIN}. If the model is a GGUF, name that file. Otherwise let transformers write one, "
            f"with AutoTokenizer.from_pretrained({source!r}).save_pretrained('DIR'), and give that folder."
        ) from None


def _read_beside(folder: str, name: str) -> bytes | None:
    try:
        return _read(storage.join(folder, name))
    except StorageError as error:
        # S3 says "denied" for a missing object, to those who may not list its bucket.
        if isinstance(error, NotFoundError) or (storage.is_remote(folder) and not isinstance(error, TransientError)):
            return None
        raise


def _read_json(folder: str, name: str) -> Json:
    return parse_json(_read_beside(folder, name) or b"{}", storage.redact(storage.join(folder, name)))


def _chat_templates(folder: str, inline: Any) -> dict[str, str]:
    """Files win over the settings, as in transformers."""
    names = {"default": _TEMPLATE}
    if not storage.is_web(folder):
        found = (storage.name(entry.location) for entry in storage.walk(storage.join(folder, _MORE_TEMPLATES)))
        names |= {name[:-6]: f"{_MORE_TEMPLATES}/{name}" for name in found if name.endswith(".jinja")}
    if files := {name: data for name, path in names.items() if (data := _read_beside(folder, path)) is not None}:
        # transformers reads them as text, which turns CRLF into LF.
        return {name: data.decode(errors="replace").replace("\r\n", "\n") for name, data in files.items()}
    listed = inline if isinstance(inline, list) else [{"name": "default", "template": inline}]
    pairs = ((each.get("name"), each.get("template")) for each in listed if isinstance(each, dict))
    return {name: text for name, text in pairs if isinstance(name, str) and isinstance(text, str)}
