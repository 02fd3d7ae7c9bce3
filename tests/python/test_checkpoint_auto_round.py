"""GPTQ, AWQ and block fp8, as auto-round writes them."""

from importlib.util import find_spec

import pytest
import torch

import tilewright as tw
from checkpoints import assert_values, formats_in, llama
from writers import with_auto_round

# Importing it takes seconds, which collection need not spend.
pytestmark = pytest.mark.skipif(find_spec("auto_round") is None, reason="needs auto-round")

DYNAMIC = {
    "model.layers.0.mlp.up_proj": {"bits": 8, "group_size": 64},
    "model.layers.0.self_attn.o_proj": {"bits": 16},
}


@pytest.mark.parametrize(
    ("format", "scheme", "options", "formats"),
    [
        ("auto_gptq", "W4A16", {}, ["int4"] * 3),
        (
            "auto_gptq",
            "W4A16",
            {"group_size": 32, "sym": False, "layer_config": DYNAMIC},
            [None, "int8", "int4"],
        ),
        ("auto_awq", "W4A16", {"sym": False}, ["int4"] * 3),
        ("fp8", "FP8_BLOCK", {}, ["fp8_block"] * 3),
    ],
)
def test_weights_stay_quantised_with_its_values(tmp_path, format, scheme, options, formats):
    state = with_auto_round(llama().half(), tmp_path, format, scheme, **options)
    tw.load_checkpoint(loaded := llama().half(), tmp_path)
    for model in loaded, tw.from_pretrained(tmp_path, dtype=torch.float16):
        found = formats_in(model)
        assert [found.get(name) for name in ("o_proj", "up_proj", "down_proj")] == formats
        # It works in 16 or 32 bits, as the CPU allows, and stores its scales in 16.
        assert_values(model, state, rtol=2**-9)
