"""Small jobs. Those that wait together and share their options are tokenized as one batch."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import msgspec

from tokenmill import limits
from tokenmill.documents import Chat
from tokenmill.errors import LimitError, TokenmillError, UsageError
from tokenmill.jobs import CountSpec, DecodeSpec, EmbedSpec, MetadataSpec, ScoreSpec, SmallSpec, TokenizeSpec
from tokenmill.wording import option
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps import Context, as_job_error
from tokenmill_worker.tokenizer import ModelTokenizer, answers

Outcome = bytes | TokenmillError


class SmallJobs:
    def __init__(self, context: Context) -> None:
        self._context = context

    def run(self, specs: Sequence[SmallSpec]) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        groups: dict[object, dict[int, TokenizeSpec]] = {}
        for_weights: dict[int, ScoreSpec | EmbedSpec] = {}
        for index, spec in enumerate(specs):
            if isinstance(spec, (ScoreSpec, EmbedSpec)):
                for_weights[index] = spec
            elif isinstance(spec, TokenizeSpec) and _can_share_a_batch(spec):
                shared = spec.engine, spec.add_special, spec.parse_special, *spec.overrides.items()
                groups.setdefault(shared, {})[index] = spec
            else:
                outcomes[index] = _attempt(self._run_alone, spec)
        for group in groups.values():
            outcomes.update(zip(group, self._run_together(list(group.values())), strict=True))
        if for_weights:
            from tokenmill_worker.run.small_weights import run_together

            outcomes.update(zip(for_weights, run_together(list(for_weights.values()), self._context), strict=True))
        return [outcomes[index] for index in range(len(specs))]

    def _run_together(self, specs: list[TokenizeSpec]) -> list[Outcome]:
        if len(specs) == 1:
            return [_attempt(self._run_alone, specs[0])]
        starts = list(accumulate((len(spec.documents) for spec in specs), initial=0))
        documents = [item for spec in specs for item in spec.documents]
        try:
            tokens = self._tokenizer(specs[0]).tokenize(msgspec.structs.replace(specs[0], documents=documents))
        except Exception:
            return [_attempt(self._run_alone, spec) for spec in specs]
        return [
            _attempt(self._answer, spec, tokens.slice(start, start + len(spec.documents)))
            for spec, start in zip(specs, starts, strict=False)
        ]

    def _run_alone(self, spec: TokenizeSpec | DecodeSpec | MetadataSpec) -> bytes:
        if isinstance(spec, MetadataSpec):
            from tokenmill_worker.steps.metadata import run_metadata

            return run_metadata(spec, None if spec.model is None else self._context.tokenizer)
        if isinstance(spec, DecodeSpec):
            return msgspec.msgpack.encode(self._tokenizer(spec).decode_batch(spec.documents).raw)
        return self._answer(spec, self._tokenizer(spec).tokenize(spec))

    def _tokenizer(self, spec: TokenizeSpec | DecodeSpec) -> ModelTokenizer:
        return self._context.tokenizer.overridden(spec.overrides)

    def _answer(self, spec: TokenizeSpec, tokens: Documents) -> bytes:
        tokenizer = self._tokenizer(spec)
        answers.check(tokens)
        if isinstance(spec, CountSpec):
            if spec.out is not None:
                raise UsageError(f"A count writes nothing. Use `tokenize` with {option('out')}.")
            return msgspec.json.encode(tokens.lengths.tolist())
        if spec.out is not None:
            from tokenmill_worker.steps.tokenize import write_documents

            size = sum(len(text.encode()) for text in answers.texts(spec, trusted=True))
            write_documents(spec, tokenizer, tokenizer.engine(spec.engine).name, tokens, text_bytes=size)
        return answers.to_bytes(spec, tokens, tokenizer.vocabulary, tokenizer.flaw)


def _can_share_a_batch(spec: TokenizeSpec) -> bool:
    return not (spec.offsets or spec.chat_template or spec.template_vars or Chat in map(type, spec.documents))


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
