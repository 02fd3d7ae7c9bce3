"""What the tests of `tw.load_checkpoint` share."""

import copy
import json

import pytest
import torch
from safetensors.torch import save_file

import tilewright as tw
from models import Tiny


def write(folder, tensors, shards=1, config=None):
    """Neighbouring tensors go to different shards."""
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        save_file(tensors, folder / "model.safetensors")
        return folder
    places = {key: f"part-{i % shards}.safetensors" for i, key in enumerate(tensors)}
    for name in set(places.values()):
        save_file({key: tensors[key] for key in tensors if places[key] == name}, folder / name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def assert_same(model, state):
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0, check_device=False)


def assert_refused(path, message, model=None, strict=True):
    """The model must keep its layers, its values, and the tensors that an optimiser may hold."""

    def outline():
        return repr(model), [(id(t), t.data_ptr()) for t in (*model.parameters(), *model.buffers())]

    model = Tiny().half() if model is None else model
    state, before = copy.deepcopy(model.state_dict()), outline()
    with pytest.raises(tw.Error, match=message):
        tw.load_checkpoint(model, path, strict=strict)
    assert outline() == before
    assert_same(model, state)
