"""The models' sizes, and transformers' models of those sizes with random weights."""

import copy
from typing import Any, NamedTuple

import torch
from torch import nn

from .timing import Setting

CACHE_TOKENS = 256


class Llama(NamedTuple):
    """With the names of transformers' configuration."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    vocab_size: int
    tie_word_embeddings: bool


_LLAMAS = {
    "tiny": Llama(64, 128, 2, 4, 2, 128, True),
    "135m": Llama(576, 1536, 30, 9, 3, 49152, True),  # As SmolLM2.
    "1b": Llama(2048, 8192, 16, 32, 8, 128256, True),  # As Llama 3.2 1B.
    "8b": Llama(4096, 14336, 32, 32, 8, 128256, False),  # As Llama 3.1 8B.
}


def llama_sizes(size: str, setting: Setting) -> Llama:
    return _LLAMAS["tiny" if setting.is_tiny else size]


def build(maker: str, kind: str, dtype: torch.dtype, setting: Setting, **sizes: Any) -> Any:
    """`maker` names one of the classes `AutoModel...`."""
    import transformers  # It takes many seconds, and some programs do without.

    config = transformers.AutoConfig.for_model(kind, **sizes)
    with torch.device(setting.device):
        return getattr(transformers, maker).from_config(config, dtype=dtype).eval()


def build_llama(sizes: Llama, setting: Setting, dtype: torch.dtype = torch.bfloat16) -> Any:
    return build("AutoModelForCausalLM", "llama", dtype, setting, **sizes._asdict())


def twin(model: nn.Module) -> Any:
    """Other modules around the same tensors."""
    return copy.deepcopy(
        model, {id(each): each for each in (*model.parameters(), *model.buffers())}
    )
