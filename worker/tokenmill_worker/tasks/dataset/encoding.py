"""Applies a dataset's options to batches of records."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tokenmill.errors import ModelError, UsageError
from tokenmill.jobs import DatasetSpec
from tokenmill_worker.batches import TokenBatch
from tokenmill_worker.engines import Audited
from tokenmill_worker.model import Model
from tokenmill_worker.readers import Records, Reject
from tokenmill_worker.tasks.dataset.encoded import Encoded

if TYPE_CHECKING:
    from tokenmill_worker.chat import ChatEncoder


class Encoder:
    """Make one for each shard. It raises at once if the model cannot do what the options ask."""

    def __init__(self, spec: DatasetSpec, model: Model, date: str) -> None:
        self._spec = spec
        self.engine = Audited(model, model.engine(spec.engine), spec.audit)
        self.fallback_reason = model.fallback_reason if spec.engine == "auto" else None
        self.chats = _chat_encoder(spec, model, date) if spec.chat else None
        self.prefix = model.vocabulary.prefix if spec.add_special else []
        own_suffix = model.vocabulary.suffix if spec.add_special and not spec.chat else []
        self.eos = end_token(spec, model) if spec.append_eos else None
        self._appended = [] if self.eos is None or own_suffix[-1:] == [self.eos] else [self.eos]
        self.suffix = own_suffix + self._appended
        if spec.max_length is not None and spec.max_length <= len(self.prefix + self.suffix):
            raise UsageError(f"--max-length {spec.max_length} leaves no room for text beside BOS and EOS. Raise it.")

    def encode(self, records: Records) -> Encoded:
        checked, skipped = self.engine.checked, self.engine.skipped
        encoded = self._encode_chats(records, self.chats) if self.chats else self._encode_texts(records)
        return replace(encoded, audited=self.engine.checked - checked, audit_skipped=self.engine.skipped - skipped)

    def _encode_texts(self, records: Records) -> Encoded:
        spec, texts = self._spec, records.texts
        assert texts is not None
        tokens = self.engine.encode(
            texts, add_special=spec.add_special, parse_special=spec.parse_special, append=self._appended
        )
        encoded = _place(tokens, records, int(texts.offsets[-1] - texts.offsets[0])).without(list(tokens.refused))
        if spec.max_length is None:
            return encoded
        if spec.overlong == "truncate":
            return encoded.truncate(spec.max_length, len(self.suffix))
        overlong = np.flatnonzero(encoded.lengths > spec.max_length).tolist()
        return replace(encoded.without(overlong), dropped=len(overlong))

    def _encode_chats(self, records: Records, chats: "ChatEncoder") -> Encoded:
        batch = chats.encode(self.engine, records.rows or [], training=True, add_special=self._spec.add_special)
        encoded = _place(batch.tokens, records, batch.text_bytes).without([*batch.tokens.refused, *batch.dropped])
        return replace(
            encoded,
            replaced=records.replaced + batch.replaced,
            dropped=len(batch.dropped),
            truncated=batch.truncated,
            lost_reasoning=batch.lost_reasoning,
        )


def _place(tokens: TokenBatch, records: Records, text_bytes: int) -> Encoded:
    refused = [Reject(int(records.slices[i]), int(records.lines[i]), reason) for i, reason in tokens.refused.items()]
    return Encoded(
        ids=tokens.ids,
        offsets=tokens.offsets,
        mask=tokens.mask,
        slices=records.slices,
        lines=records.lines,
        kept=records.kept,
        rejects=sorted([*records.rejects, *refused], key=lambda reject: (reject.slice, reject.line)),
        text_bytes=text_bytes,
        replaced=records.replaced,
    )


def _chat_encoder(spec: DatasetSpec, model: Model, date: str) -> "ChatEncoder":
    from tokenmill_worker.chat import ChatEncoder

    return ChatEncoder(
        model,
        template=spec.chat_template,
        variables=spec.template_vars,
        date=date,
        max_length=spec.max_length,
        overlong=spec.overlong,
    )


def end_token(spec: DatasetSpec, model: Model) -> int:
    if spec.eos_token is None:
        if model.vocabulary.eos is None:
            raise ModelError("The model has no EOS token to append. Name a token with --eos-token TEXT.")
        return model.vocabulary.eos
    token = model.vocabulary.token_id(spec.eos_token)
    if token is None:
        raise UsageError(f"--eos-token {spec.eos_token!r} is not one token of this model. Check its spelling.")
    return token
