"""Find a model in the local Ollama store: a manifest for each name, which lists blobs by their digest."""

import os
import re

import orjson

from tokenmill import storage
from tokenmill.errors import ModelError

PREFIX = "ollama://"
_DEFAULT_OWNER = ("registry.ollama.ai", "library")
_MODEL_LAYER = "application/vnd.ollama.image.model"


def find_blob(model: str) -> str:
    """The GGUF file of `ollama://[[host/]namespace/]name[:tag]`."""
    *owner, last = model.removeprefix(PREFIX).split("/")
    name, _, tag = last.partition(":")
    wanted = "/".join((*_DEFAULT_OWNER[: max(0, 2 - len(owner))], *owner, name, tag or "latest"))
    known = []
    for store in _stores():
        folder = storage.join(store, "manifests")
        for manifest in storage.walk(folder):
            found = manifest.location.removeprefix(f"{folder}/")
            if found.lower() == wanted.lower():  # as Ollama matches names
                return storage.join(store, "blobs", _blob_name(model, manifest))
            known.append(":".join(found.rsplit("/", 1)).removeprefix("/".join(_DEFAULT_OWNER) + "/"))
    raise ModelError(
        f"{model} is not in the Ollama store at {' or '.join(_stores())} (it has {', '.join(known) or 'no models'}). "
        f"Run `ollama pull {model.removeprefix(PREFIX)}`, or set OLLAMA_MODELS."
    )


def _stores() -> list[str]:
    if chosen := os.environ.get("OLLAMA_MODELS"):
        return [storage.absolute(chosen)]
    # On Linux, Ollama's installer runs it as a service with a home of its own.
    return [storage.absolute("~/.ollama/models"), "/usr/share/ollama/.ollama/models"]


def _blob_name(model: str, manifest: storage.Entry) -> str:
    try:
        layers = orjson.loads(storage.read(manifest))["layers"] or []
        digests = [str(layer["digest"]) for layer in layers if layer["mediaType"] == _MODEL_LAYER]
    except (ValueError, KeyError, TypeError):
        raise ModelError(f"{manifest.location} is not an Ollama manifest. Pull {model} again.") from None
    if not digests or not re.fullmatch(r"sha256[:-][0-9a-f]{64}", digests[0]):
        raise ModelError(f"{model} has no GGUF file in the Ollama store. Choose a tag that runs locally from one.")
    return digests[0].replace(":", "-")
