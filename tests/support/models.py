"""Real models with weights, converted by llama.cpp's own converter. For extended tests: converting needs torch."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tools.llama_source import DOWNLOADS, llama_source, locked

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5 = "intfloat/e5-small-v2"
T5 = "google-t5/t5-small"
# The model and precision that the benchmarks and the tests on a GPU run.
FOR_STEPS = {"score": (SMOLLM2, "bf16"), "embed": (MINILM, "f16")}


def original(repository: str) -> Path:
    """The folder with a Hugging Face model's weights, settings and tokenizer.json."""
    folder = DOWNLOADS / "models" / repository
    with locked(folder):
        if not folder.exists():
            from huggingface_hub import snapshot_download

            partial = folder.with_name(f"{folder.name}.partial")
            patterns = ["*.json", "*.model", "merges.txt", "vocab.txt", "model.safetensors"]
            snapshot_download(
                repository, local_dir=partial, allow_patterns=patterns, ignore_patterns=["onnx/*", "openvino/*"]
            )
            partial.rename(folder)
    return folder


def converted(repository: str, precision: str = "f16") -> Path:
    path = DOWNLOADS / "models" / f"{repository}{'' if precision == 'f16' else f'.{precision}'}.gguf"
    with locked(path):
        if not path.exists():
            source = original(repository)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                output = Path(scratch, path.name)
                converter = llama_source() / "convert_hf_to_gguf.py"
                subprocess.run(
                    [sys.executable, converter, source, "--outtype", precision, "--outfile", output], check=True
                )
                output.rename(path)
    return path


def smollm2() -> Path:
    """A 270 MB chat model with a BPE vocabulary."""
    return converted(SMOLLM2)


def t5() -> Path:
    """A 120 MB model with a Unigram vocabulary."""
    return converted(T5)
