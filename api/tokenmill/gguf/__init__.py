"""Read and write GGUF headers, in plain Python. Tensor data is never touched."""

from tokenmill.gguf.metadata import Metadata
from tokenmill.gguf.sources import locate, read_metadata
from tokenmill.gguf.tensors import Tensor
from tokenmill.gguf.writer import write_gguf, write_vocabulary

__all__ = ["Metadata", "Tensor", "locate", "read_metadata", "write_gguf", "write_vocabulary"]
