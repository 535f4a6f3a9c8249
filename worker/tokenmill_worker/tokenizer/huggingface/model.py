"""A Hugging Face tokenizer's vocabulary, fingerprint and engines."""

import hashlib
import unicodedata
from collections.abc import Callable
from functools import partial

import numpy as np
import orjson
from msgspec import structs
from xxhash import xxh3_128_hexdigest

from tokenmill.errors import ModelError
from tokenmill.lazy import lazy
from tokenmill_worker.tokenizer.engines.base import Engine, RefusedError
from tokenmill_worker.tokenizer.engines.certify import certify_decoding
from tokenmill_worker.tokenizer.engines.native import Screen, UnsupportedError
from tokenmill_worker.tokenizer.huggingface import translation
from tokenmill_worker.tokenizer.huggingface.engine import TokenizersEngine
from tokenmill_worker.tokenizer.huggingface.files import Files, parse_json
from tokenmill_worker.tokenizer.huggingface.helper import HelpedEngine, has_other_threads
from tokenmill_worker.tokenizer.huggingface.library import Library, installed_build, unigram_scores
from tokenmill_worker.tokenizer.huggingface.screen import build_screen
from tokenmill_worker.tokenizer.huggingface.trimming import Outline, Trimmer, outline_of
from tokenmill_worker.tokenizer.huggingface.vocabulary import keeps_spacing, resolve
from tokenmill_worker.tokenizer.made_keys import MadeKeys
from tokenmill_worker.tokenizer.model_cache import cached
from tokenmill_worker.tokenizer.screened_model import Resolved, ScreenedModel

_STAGES = ("added_tokens", "normalizer", "pre_tokenizer", "model")


class _Resolved(Resolved, frozen=True):
    # Whether joining the pieces passed certification.
    joins_pieces: bool


class HuggingFaceModel(ScreenedModel):
    _resolved: _Resolved
    _reference: TokenizersEngine

    def __init__(self, files: Files) -> None:
        self.files = files
        self.hub = files.location if files.location.startswith("hf://") else None
        self.library_build = installed_build()
        name = xxh3_128_hexdigest(f"{files.digest} {self.library_build} {unicodedata.unidata_version}".encode())
        resolved = cached(f"{name}.tokenizer", _Resolved, lambda: _resolve(files, self._load_library))
        reference = TokenizersEngine(files, resolved.vocabulary, self._load_library, self._trimmer(name, resolved))
        # T5 splits at white space and drops it. Flan-T5 only squeezes it, and keeps one space with each word.
        self.drops_spaces = resolved.keys.setting("json.keep_last_space") is False
        self.joins_line_ends = resolved.keys.setting("json.keep_last_space") is True
        super().__init__(files.location, resolved, reference, files.chat_templates)

    def preload(self) -> None:
        self._reference.preload()
        self.spares_threads = False

    @property
    def library_decoder(self) -> Callable[[list[int]], str] | None:
        return None if self._resolved.joins_pieces else self._reference.decode

    def named_tokens(self) -> dict[str, str]:
        settings = self.files.settings
        return super().named_tokens() if settings.leaves_names_to_its_class else settings.named

    def _for_refused(self) -> Engine:
        def needs_helper() -> bool:
            return self.spares_threads and has_other_threads()

        return HelpedEngine(self.reference, partial(HuggingFaceModel, self.files), needs_helper)

    def _load_library(self) -> Library:
        return self._library

    @lazy
    def _library(self) -> Library:
        try:
            return Library(self.files.source(), exact_scores=self.files.exact_scores)
        except RefusedError as error:
            name = self.files.name
            raise ModelError(f"{name} is not a tokenizer: {error}. Give the model's tokenizer.json.") from None

    def _trimmer(self, name: str, resolved: _Resolved) -> Trimmer | None:
        if isinstance(resolved.screen, str) or resolved.keys.setting("pre") not in translation.SPLITS.values():
            return None

        def build() -> Outline:
            return outline_of(parse_json(self.files.source(), self.files.name), resolved.vocabulary)

        return Trimmer(
            partial(cached, f"{name}.outline", Outline, build), resolved.vocabulary, resolved.screen.normal_form
        )


def _resolve(files: Files, load: Callable[[], Library]) -> _Resolved:
    form = parse_json(files.source(), files.name)
    if isinstance(model := form.get("model"), dict) and model.get("dropout"):
        raise ModelError(f'{files.name} has BPE dropout, so its ids are random. Set "dropout" to null in it.')
    vocabulary, texts = resolve(files, form, load())
    reference = TokenizersEngine(files, vocabulary, load)
    keys = translation.arrays(form, vocabulary, texts)
    screen: Screen | str
    try:
        keys |= translation.settings(form, vocabulary, texts)
        made = MadeKeys.of(keys, files.name)
        screen = build_screen(form, keys, vocabulary, made.try_core(files.name, vocabulary), reference)
        if keys["model"] == "t5":
            scores = unigram_scores(files.source(), exact_scores=files.exact_scores)
            screen = structs.replace(screen, scores=np.array(scores, np.float64).tobytes())
    except UnsupportedError as error:
        made, screen = MadeKeys.of(keys, files.name), str(error)
    facts = [vocabulary.bos, vocabulary.eos, vocabulary.prefix, vocabulary.suffix, vocabulary.end_of_generation]
    content = orjson.dumps([[form.get(stage) for stage in _STAGES], facts], option=orjson.OPT_SORT_KEYS)
    # Without a decoder, or with a vocabulary that drops spaces, the library only guesses at the spacing.
    is_checked = form.get("decoder") and keeps_spacing(form)
    joins_pieces = not is_checked or certify_decoding(reference, reference.decode, vocabulary)
    return _Resolved(vocabulary, hashlib.sha256(content).hexdigest()[:32], made, screen, joins_pieces)
