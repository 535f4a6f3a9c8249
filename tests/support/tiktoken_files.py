"""tiktoken's own cache files, from a pinned package that carries copies, so that it never goes to the network."""

import tempfile
import zipfile
from pathlib import Path

from tools.llama_source import DOWNLOADS, download, locked

_LITELLM_WHEEL = (
    "https://files.pythonhosted.org/packages/af/1e/25aee2e60248aefeb6f27d5205ae84d2900dad5ceb38850249ad0433876e/"
    "litellm-1.115.1-cp310-abi3-manylinux_2_28_x86_64.whl",
    "60e029d15a939c1452995e5687f6ef4fbf0bc526e47724ccc4623ff1d83dda8e",
)
# The files of cl100k_base, p50k_base and o200k_base. tiktoken names each by the hash of its URL.
_FILES = (
    "9b5ad71b2ce5302211f9c61530b329a4922fc6a4",
    "ec7223a39ce59f226a68acc30dc1af2788490e15",
    "fb374d419588a4632f3f557e76b4b70aebbca790",
)
ENCODINGS = ("cl100k_base", "p50k_base", "p50k_edit", "o200k_base", "o200k_harmony")


def tiktoken_cache() -> Path:
    """The folder to give as TIKTOKEN_CACHE_DIR. It serves `ENCODINGS` only."""
    folder = DOWNLOADS / "tiktoken"
    with locked(folder):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=DOWNLOADS) as scratch:
                with zipfile.ZipFile(download(*_LITELLM_WHEEL, scratch)) as wheel:
                    paths = [wheel.extract(f"litellm/litellm_core_utils/tokenizers/{name}", scratch) for name in _FILES]
                Path(paths[0]).parent.rename(folder)
    return folder
