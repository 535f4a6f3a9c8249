"""Reading a finished dataset."""

from tokenmill.dataset.parts import Part, Source
from tokenmill.dataset.reader import Dataset, open_dataset
from tokenmill.dataset.views import Removed

__all__ = ["Dataset", "Part", "Removed", "Source", "open_dataset"]
