"""Applies a dataset's options to batches of records."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import UsageError
from tokenmill.jobs import DatasetSpec
from tokenmill.wording import option
from tokenmill_worker.documents import Documents, TextBatch, record_keys
from tokenmill_worker.readers import Records, Reject
from tokenmill_worker.steps.tokenize.splitting import split_records
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.unspelled import UnspelledTexts

if TYPE_CHECKING:
    from tokenmill_worker.tokenizer.chat import ChatEncoder


class Encoder:
    """Make one for each shard. It raises at once if the model cannot do what the options ask."""

    def __init__(self, spec: DatasetSpec, tokenizer: ModelTokenizer, date: str) -> None:
        self._spec = spec
        self.engine = tokenizer.audited(spec.engine, spec.audit)
        self.fallback_reason = tokenizer.fallback_reason if spec.engine == "auto" else None
        self.chats = None
        if spec.chat:
            self.chats = tokenizer.chat_encoder(
                template=spec.chat_template,
                variables=spec.template_vars,
                date=date,
                max_length=spec.max_length,
                overlong=spec.overlong,
                answer=spec.answer,
                messages_field=spec.messages_field,
            )
            self.chats.check_for_training()
        self.prefix, own_suffix = tokenizer.added(add_special=spec.add_special, chat=spec.chat)
        self.eos = tokenizer.end_token(spec.eos_token) if spec.append_eos else None
        self._appended = [] if self.eos is None or own_suffix[-1:] == [self.eos] else [self.eos]
        self.suffix = own_suffix + self._appended
        if spec.max_length is not None and spec.max_length <= len(self.prefix + self.suffix):
            raise UsageError(f"{option('max_length', spec.max_length)} leaves no room beside BOS and EOS. Raise it.")
        self._added = len(self.prefix), len(self.suffix)
        self._unspelled = None
        if not spec.count:
            parse_special = spec.parse_special or spec.chat
            self._unspelled = UnspelledTexts(tokenizer, spec.engine, *self._added, parse_special=parse_special)
        self._cutter = None
        if spec.overlong == "split" and spec.max_length is not None:
            room = spec.max_length - len(self.prefix + self.suffix)
            self._cutter = tokenizer.cutter(room, spec.overlap, parse_special=spec.parse_special, engine=spec.engine)
            self._plain_engine = tokenizer.engine(spec.engine)

    def split(self, records: Records) -> tuple[Records, dict[str, int]]:
        """What `encode` is to be given, and counts to add to its result."""
        if self._cutter is None or records.texts is None:
            return records, {}
        tokens = self._plain_engine.encode(records.texts, add_special=False, parse_special=self._spec.parse_special)
        records = replace(records, split_keys=_keys_before_cutting(records, tokens, 0, 0))
        return split_records(records, set(np.flatnonzero(tokens.lengths > self._cutter.room).tolist()), self._cutter)

    def encode(self, records: Records) -> tuple[Documents, list[Reject]]:
        """The documents to store, and every record of the batch that cannot be used."""
        checked, skipped, by_library = self.engine.checked, self.engine.skipped, self.engine.by_library
        tokens, dropped = self._encode_chats(records, self.chats) if self.chats else self._encode_texts(records)
        refused = [Reject(int(records.slices[i]), int(records.lines[i]), why) for i, why in tokens.refused.items()]
        sources = records.sources
        if sources is None:
            sources = np.stack([records.slices, records.lines], axis=1, dtype=np.uint64)
        documents = replace(tokens, sources=sources, files=records.files, columns=records.kept)
        documents = documents.without([*tokens.refused, *dropped])
        documents = documents.counted(
            replaced=records.replaced,
            by_library=self.engine.by_library - by_library,
            audited=self.engine.checked - checked,
            audit_skipped=self.engine.skipped - skipped,
        )
        return documents, sorted([*records.rejects, *refused], key=lambda reject: (reject.slice, reject.line))

    def _encode_texts(self, records: Records) -> tuple[Documents, list[int]]:
        spec, texts = self._spec, records.texts
        assert texts is not None
        tokens = self.engine.encode(
            texts, add_special=spec.add_special, parse_special=spec.parse_special, append=self._appended
        ).counted(text_bytes=int(texts.offsets[-1] - texts.offsets[0]))
        if spec.max_length is None:
            return self._with_text(records, texts, tokens, tokens), []
        if spec.overlong == "truncate":
            return self._with_text(records, texts, tokens, tokens.truncate(spec.max_length, len(self.suffix))), []
        overlong = np.flatnonzero(tokens.lengths > spec.max_length).tolist()
        return self._with_text(records, texts, tokens, tokens).counted(dropped=len(overlong)), overlong

    def _encode_chats(self, records: Records, chats: "ChatEncoder") -> tuple[Documents, list[int]]:
        batch = chats.encode(self.engine, records.rows or [], training=True, add_special=self._spec.add_special)
        return self._with_text(records, batch.rendered, batch.whole, batch.tokens), batch.dropped

    def _with_text(self, records: Records, texts: TextBatch, whole: Documents, stored: Documents) -> Documents:
        """`stored`, with what its ids do not say. It is `whole` after any truncation."""
        if self._unspelled is None:
            return stored
        if self._spec.overlong != "truncate":
            return replace(stored, texts=self._unspelled.find(texts, whole), split_keys=records.split_keys)
        keys = _keys_before_cutting(records, whole, *self._added)
        return replace(stored, texts=self._unspelled.find_truncated(texts, whole, stored), split_keys=keys)


def _keys_before_cutting(records: Records, whole: Documents, before: int, after: int) -> NDArray[np.uint64]:
    return record_keys(whole, before, after) if records.split_keys is None else records.split_keys
