"""Find where two tokenizers differ, and why."""

from tokenmill_worker.compare.report import Difference, Report, compare
from tokenmill_worker.compare.sides import open_side
from tokenmill_worker.compare.texts import corpus_texts, probe_texts

__all__ = ["Difference", "Report", "compare", "corpus_texts", "open_side", "probe_texts"]
