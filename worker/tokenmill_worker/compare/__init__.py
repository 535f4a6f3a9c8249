"""Find where two tokenizers differ, and why."""

from tokenmill_worker.compare.report import Difference, Report, compare
from tokenmill_worker.compare.sides import Side
from tokenmill_worker.compare.texts import corpus_documents, probe_chats, probe_texts

__all__ = ["Difference", "Report", "Side", "compare", "corpus_documents", "probe_chats", "probe_texts"]
