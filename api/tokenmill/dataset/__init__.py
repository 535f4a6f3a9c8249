"""Reading a finished dataset."""

from tokenmill.dataset.examples import Removed
from tokenmill.dataset.parts import Part, Source
from tokenmill.dataset.reader import Dataset, open_dataset

__all__ = ["Dataset", "Part", "Removed", "Source", "open_dataset"]
