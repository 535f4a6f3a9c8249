"""How many tokens each source is to give."""

from collections.abc import Sequence
from fractions import Fraction

from tokenmill import storage
from tokenmill.dataset.parts import Stored
from tokenmill.errors import DatasetError, UsageError
from tokenmill.jobs import MixSpec
from tokenmill.wording import option


def quotas(spec: MixSpec, sources: Sequence[Stored]) -> list[int]:
    """Raises if a source is too short for its share."""
    sizes = [source.manifest["tokens"] for source in sources]
    shares = _shares(spec.weights or sizes, len(sources))
    allowed = [size * _exact(spec.max_epochs) for size in sizes]
    largest_mix = min(most / share for most, share in zip(allowed, shares, strict=True) if share)
    wanted = [int(share * (spec.tokens or largest_mix)) for share in shares]

    problems = []
    for source, size, share, most, quota in zip(sources, sizes, shares, allowed, wanted, strict=True):
        name = storage.redact(source.folder)
        if share and not size:
            raise DatasetError(f"{name} has no tokens. Leave it out, or give it 0 in {option('weights')}.")
        if quota > most:
            problems.append(
                f"{name} is short by {quota - int(most):,} tokens: it has {size:,}, and its share is {quota:,} "
                f"({quota / size:.3g} epochs)"
            )
    if problems:
        raise DatasetError(
            f"{'; '.join(problems)}. Raise {option('max_epochs')}, change {option('weights')}, "
            f"or give {option('tokens', int(largest_mix))}."
        )
    return wanted


def _shares(weights: Sequence[float], sources: int) -> list[Fraction]:
    if len(weights) != sources or not any(weights):
        raise UsageError(f"{option('weights')} needs one number for each of the {sources} datasets, and one above 0.")
    exact = list(map(_exact, weights))
    total = sum(exact)
    return [weight / total for weight in exact]


def _exact(number: float) -> Fraction:
    """By its decimal spelling, so that 0.1 of 1,000 tokens is 100 and not 99."""
    return Fraction(str(number))
