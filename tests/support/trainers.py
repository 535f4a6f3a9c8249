"""Real trainers and their files, for extended tests."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

import pytest

from tools.llama_source import unpacked

_FILES = "https://files.pythonhosted.org/packages"


def llama_factory_demos() -> Path:
    url = f"{_FILES}/13/80/a93533be95fbc18940e0a192b9dce1d7565310f0d365bcad69489d3c0d0d/llamafactory-0.9.5.tar.gz"
    return unpacked(url, "1702c0bfb864e80577a59521d2edcacd2aab05ec6aee06188fcba335a589681f") / "data"


def tiny_llama(tokenizer: Any) -> Any:
    """With random weights."""
    from transformers import LlamaConfig, LlamaForCausalLM, set_seed

    set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))


def sft_trainer(config: Any, dataset: Any, tokenizer: Any) -> Any:
    from trl import SFTTrainer

    return SFTTrainer(tiny_llama(tokenizer), args=config, train_dataset=dataset, processing_class=tokenizer)


def import_axolotl(monkeypatch: pytest.MonkeyPatch) -> ModuleType:
    """Axolotl's module that loads datasets. Its whole install needs CUDA, so this takes only its source."""
    url = f"{_FILES}/d0/e4/81f04ee0e9cc303a2d3943dbf724a65d572682547ce0f1835a97a1658cb9/axolotl-0.21.0.tar.gz"
    source = unpacked(url, "8ffe32db155c764775c5cd3864621065d7cbdb07f04ce006dacf543fee2ae257") / "src"
    monkeypatch.syspath_prepend(source)
    monkeypatch.setenv("AXOLOTL_DO_NOT_TRACK", "1")
    # The package's own `__init__` imports every kind of training, and only the packing sampler uses numba.
    package = ModuleType("axolotl.utils.data")
    package.__path__ = [str(source / "axolotl" / "utils" / "data")]
    monkeypatch.setitem(sys.modules, package.__name__, package)
    monkeypatch.setitem(sys.modules, "axolotl.utils.samplers.multipack", MagicMock())
    return import_module("axolotl.utils.data.sft")
