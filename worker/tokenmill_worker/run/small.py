"""Small jobs. Those that wait together and share their options are tokenized as one batch."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenmill import limits
from tokenmill.documents import Chat, Trusted
from tokenmill.errors import InputError, LimitError, TokenmillError, UsageError
from tokenmill.jobs import CountSpec, DecodeSpec, EngineChoice, MetadataSpec, SmallSpec, TokenizeSpec
from tokenmill.results import PackedTokens
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps import Context, as_job_error
from tokenmill_worker.tokenizer import engines

if TYPE_CHECKING:
    from tokenmill_worker.tokenizer.chat import ChatEncoder

Outcome = bytes | TokenmillError


class SmallJobs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._engines: dict[EngineChoice, engines.Engine] = {}
        self._chat_encoder = lru_cache(8)(self._make_chat_encoder)

    def run(self, specs: Sequence[SmallSpec]) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        groups: dict[object, dict[int, TokenizeSpec]] = {}
        for index, spec in enumerate(specs):
            if isinstance(spec, TokenizeSpec) and not any(isinstance(item, Chat) for item in spec.documents):
                groups.setdefault((spec.engine, spec.add_special, spec.parse_special), {})[index] = spec
            else:
                outcomes[index] = _attempt(self._run_alone, spec)
        for group in groups.values():
            outcomes.update(zip(group, self._run_together(list(group.values())), strict=True))
        return [outcomes[index] for index in range(len(specs))]

    def _run_together(self, specs: list[TokenizeSpec]) -> list[Outcome]:
        starts = list(accumulate((len(spec.documents) for spec in specs), initial=0))
        try:
            tokens = self._encode_texts(specs[0], [item for spec in specs for item in spec.documents])
        except Exception as error:
            if len(specs) == 1:
                return [as_job_error(error)]
            return [_attempt(self._run_alone, spec) for spec in specs]
        return [
            _attempt(self._answer, spec, tokens.slice(start, start + len(spec.documents)))
            for spec, start in zip(specs, starts, strict=False)
        ]

    def _run_alone(self, spec: SmallSpec) -> bytes:
        if isinstance(spec, MetadataSpec):
            from tokenmill_worker.steps.metadata import run_metadata

            return run_metadata(spec, None if spec.model is None else self._context.model)
        if isinstance(spec, DecodeSpec):
            return msgspec.msgpack.encode(_for_each(spec.documents, self._context.model.vocabulary.decode))
        return self._answer(spec, self._encode(spec))

    def _encode(self, spec: TokenizeSpec) -> Documents:
        chats = {index: item for index, item in enumerate(spec.documents) if isinstance(item, Chat)}
        # An empty text holds each chat's place, so that an error counts documents as the caller does.
        texts = self._encode_texts(spec, ["" if index in chats else item for index, item in enumerate(spec.documents)])
        if not chats:
            return texts
        variables = msgspec.json.encode(spec.template_vars)
        encoder = self._chat_encoder(spec.chat_template, variables, time.strftime("%Y-%m-%d"))
        encoded = encoder.encode(
            self._engine(spec.engine),
            list(chats.values()),
            training=False,
            add_special=spec.add_special,
            masks=not isinstance(spec, CountSpec),
        )
        return _interleave(texts, encoded.tokens, list(chats))

    def _encode_texts(self, spec: TokenizeSpec, documents: list[Any]) -> Documents:
        vocabulary = self._context.model.vocabulary
        try:
            batch = engines.pack(documents, vocabulary)
        except InputError:
            _for_each(documents, lambda document: engines.pack([document], vocabulary))
            raise
        return self._engine(spec.engine).encode(batch, add_special=spec.add_special, parse_special=spec.parse_special)

    def _engine(self, choice: EngineChoice) -> engines.Engine:
        if choice not in self._engines:
            model = self._context.model
            self._engines[choice] = model.engine(choice)
            if choice == "auto" and model.fallback_reason:
                import logging

                logging.getLogger(__name__).warning("Using the llama.cpp engine: %s.", model.fallback_reason)
        return self._engines[choice]

    def _make_chat_encoder(self, template: str | None, variables: bytes, date: str) -> "ChatEncoder":
        from tokenmill_worker.tokenizer.chat import ChatEncoder

        return ChatEncoder(self._context.model, template=template, variables=msgspec.json.decode(variables), date=date)

    def _answer(self, spec: TokenizeSpec, tokens: Documents) -> bytes:
        if tokens.refused:
            index = min(tokens.refused)
            raise InputError(f"Document {index}: {tokens.refused[index].rstrip('.')}.")
        if isinstance(spec, CountSpec):
            if spec.out is not None:
                raise UsageError("A count writes nothing. Use `tokenize` with `out`.")
            return msgspec.json.encode((tokens.offsets[1:] - tokens.offsets[:-1]).tolist())
        if spec.out is not None:
            self._store(spec, tokens)
        vocabulary = self._context.model.vocabulary
        offsets = tokens.offsets.tolist()
        packed = PackedTokens(
            width=2 if tokens.ids.itemsize == 2 else 4,
            ids=bytearray(tokens.ids.data),
            offsets=offsets,
            pieces={token: vocabulary.piece(token) for token in _distinct(tokens.ids)} if spec.pieces else None,
            masks={} if tokens.mask is None else _masks(spec, tokens.mask, offsets),
            controls=self._spelled_controls(spec) if spec.find_controls and not spec.parse_special else [],
        )
        return msgspec.msgpack.encode(packed)

    def _store(self, spec: TokenizeSpec, tokens: Documents) -> None:
        from tokenmill_worker.steps.tokenize import write_documents

        size = sum(len(text.encode()) for text in _texts(spec, trusted=True))
        write_documents(spec, self._context.model, self._engine(spec.engine).name, tokens, text_bytes=size)

    def _spelled_controls(self, spec: TokenizeSpec) -> list[str]:
        spelled = self._context.model.vocabulary.spelled_controls
        return list(
            dict.fromkeys(control for text in _texts(spec, trusted=False) for control in spelled(text.encode()))
        )


def _attempt(run: Callable[..., bytes], *arguments: Any) -> Outcome:
    try:
        result = run(*arguments)
    except Exception as error:
        return as_job_error(error)
    if len(result) > limits.MAX_RESULT_SIZE:
        return LimitError(
            f"The result is {len(result):,} bytes, over the limit of {limits.MAX_RESULT_SIZE:,}. {limits.USE_A_DATASET}"
        )
    return result


def _for_each(documents: list[Any], convert: Callable[[Any], Any]) -> list[Any]:
    """Convert each document, and name the one that cannot be."""
    converted = []
    for index, document in enumerate(documents):
        try:
            converted.append(convert(document))
        except InputError as error:
            raise InputError(f"Document {index}: {error}") from None
    return converted


def _interleave(texts: Documents, chats: Documents, places: list[int]) -> Documents:
    """`texts`, with the chats in the given places. Every token of a text is one to learn from."""
    assert chats.mask is not None
    ids = [texts.document(index) for index in range(len(texts))]
    masks = [np.ones(len(document), np.uint8) for document in ids]
    for chat, place in enumerate(places):
        ids[place] = chats.document(chat)
        masks[place] = chats.mask[chats.offsets[chat] : chats.offsets[chat + 1]]
    return Documents(
        np.concatenate(ids),
        np.fromiter(accumulate(map(len, ids), initial=0), np.uint64),
        mask=np.concatenate(masks),
        refused=texts.refused | {places[chat]: reason for chat, reason in chats.refused.items()},
    )


def _masks(spec: TokenizeSpec, mask: NDArray[np.uint8], offsets: list[int]) -> dict[int, bytearray]:
    return {
        index: bytearray(mask[offsets[index] : offsets[index + 1]].data)
        for index, document in enumerate(spec.documents)
        if isinstance(document, Chat)
    }


def _texts(spec: TokenizeSpec, *, trusted: bool) -> list[str]:
    segments = (
        item for document in spec.documents for item in (document if isinstance(document, list) else [document])
    )
    return [
        item if isinstance(item, str) else item.text
        for item in segments
        if isinstance(item, str) or (trusted and isinstance(item, Trusted))
    ]


def _distinct(ids: NDArray[Any]) -> list[int] | set[int]:
    return set(ids.tolist()) if len(ids) < 10_000 else np.flatnonzero(np.bincount(ids)).tolist()
