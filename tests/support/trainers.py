"""Real trainers and their files, for extended tests."""

from pathlib import Path
from typing import Any

from tools.llama_source import unpacked

_FILES = "https://files.pythonhosted.org/packages"


def llama_factory_demos() -> Path:
    url = f"{_FILES}/13/80/a93533be95fbc18940e0a192b9dce1d7565310f0d365bcad69489d3c0d0d/llamafactory-0.9.5.tar.gz"
    return unpacked(url, "1702c0bfb864e80577a59521d2edcacd2aab05ec6aee06188fcba335a589681f") / "data"


def sft_trainer(config: Any, dataset: Any, tokenizer: Any) -> Any:
    """TRL's trainer, on a tiny Llama with random weights."""
    from transformers import LlamaConfig, LlamaForCausalLM, set_seed
    from trl import SFTTrainer

    set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    return SFTTrainer(model, args=config, train_dataset=dataset, processing_class=tokenizer)
