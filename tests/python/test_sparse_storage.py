"""A packed weight survives every way of storing it, and its bytes are checked on their return."""

import copy
import io
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import tilewright as tw
from backends import assert_product, exact

DATA = Path(__file__).parents[1] / "data"


class Layer(torch.nn.Module):
    def __init__(self, dense, as_parameter=False):
        super().__init__()
        if as_parameter:
            self.weight = torch.nn.Parameter(tw.sparse.pack(dense), requires_grad=False)
        else:
            self.register_buffer("weight", tw.sparse.pack(dense))


def random_weight(backend, dtype="f16"):
    return tw.sparse.prune(backend.random(20, 70, dtype=dtype))


def plain_copy(packed):
    return np.array(packed) if isinstance(packed, np.ndarray) else packed[:].clone()


def assert_stands_for(packed, dense):
    assert isinstance(packed, tw.sparse.Weight)
    assert torch.equal(exact(packed.unpack()), exact(dense))
    assert_product(tw.linear(dense, packed), dense, dense.T)


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize(("dtype", "k"), [("f16", 70), ("e4m3", 133)])
def test_version_1_opens_for_ever(tensors, dtype, k):
    """The samples must never be written again: users have such files."""
    row, col = torch.meshgrid(torch.arange(19), torch.arange(k), indexing="ij")
    masks = torch.tensor([3, 5, 6, 9, 10, 12, 0, 1, 2, 4, 8])[(3 * row + col // 4) % 11]
    dense = tensors.put((masks >> col % 4 & 1) * ((5 * row + col) % 15 - 7), dtype)
    stored = torch.from_numpy(np.fromfile(DATA / f"sparse_v1_{dtype}.bin", np.uint8))
    weight = tw.sparse.load(stored.to(tensors.name))
    assert weight.dense_dtype == dense.dtype
    assert torch.equal(exact(weight.unpack()), exact(dense))
    product = tw.linear(dense, weight, out_dtype="f32")
    assert torch.equal(exact(product), exact(dense) @ exact(dense).T)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        lambda packed: pickle.loads(pickle.dumps(packed)),
        lambda packed: packed.to(packed.device),
        lambda packed: packed.to("cpu").to(packed.device),
        lambda packed: tw.sparse.load(plain_copy(packed)),
    ],
)
def test_a_copy_is_a_weight(backend, duplicate):
    dense = random_weight(backend)
    packed = tw.sparse.pack(dense)
    assert packed.nbytes == 128 + 4 * 1152 + 2 * 8
    assert_stands_for(duplicate(packed), dense)


@pytest.mark.parametrize("weights_only", [False, True])
def test_torch_saves_and_loads_a_weight(tensors, weights_only):
    dense = random_weight(tensors, "bf16")
    file = saved({"w": tw.sparse.pack(dense)})
    assert_stands_for(torch.load(file, weights_only=weights_only)["w"], dense)
    file.seek(0)
    assert_stands_for(torch.load(file, "cpu", weights_only=weights_only)["w"], dense.cpu())


def test_a_new_process_loads_a_checkpoint_before_it_packs_anything(tmp_path):
    torch.save(tw.sparse.pack(torch.eye(5).half()), tmp_path / "weight.pt")
    program = "import sys, torch, tilewright; assert torch.load(sys.argv[1]).dense_shape == (5, 5)"
    subprocess.run([sys.executable, "-c", program, tmp_path / "weight.pt"], check=True, timeout=120)


def test_safetensors_holds_the_bytes_and_load_makes_a_weight_of_them(tensors, tmp_path):
    dense, path = random_weight(tensors), tmp_path / "weights.safetensors"
    # The first tensor leaves the weight at an odd place in the file.
    contents = {"a": torch.zeros(3, dtype=torch.uint8), "w": tw.sparse.pack(dense)}
    safetensors.torch.save_file(contents, path)
    stored = safetensors.torch.load_file(path, device=tensors.name)["w"]
    with pytest.raises(tw.Error, match=r"tw\.sparse\.load"):
        tw.linear(dense, stored)
    assert_stands_for(tw.sparse.load(stored), dense)


def test_bytes_of_any_stride_or_alignment_load(tensors):
    dense = random_weight(tensors)
    stored = plain_copy(tw.sparse.pack(dense))
    assert_stands_for(tw.sparse.load(torch.cat([stored[:1], stored])[1:]), dense)
    assert_stands_for(tw.sparse.load(stored.repeat_interleave(2)[::2]), dense)


@pytest.mark.parametrize("as_parameter", [False, True])
def test_a_module_carries_a_weight(tensors, as_parameter):
    dense = random_weight(tensors, "bf16")
    source = Layer(dense.cpu(), as_parameter).half().float().to(tensors.name, torch.float16)
    assert_stands_for(source.weight, dense)
    twin = copy.deepcopy(source)
    assert_stands_for(twin.weight, dense)
    assert twin.weight.data_ptr() != source.weight.data_ptr()
    assert len(list(twin.parameters())) == as_parameter

    through_safetensors = safetensors.torch.load(safetensors.torch.save(source.state_dict()))
    through_torch = torch.load(saved(source.state_dict()))
    for state, assign in [
        (through_safetensors, False),
        (through_torch, False),
        (through_torch, True),
    ]:
        target = Layer(torch.zeros_like(dense), as_parameter)
        target.load_state_dict(state, assign=assign)
        assert_stands_for(target.weight, dense)


def test_a_saved_parameter_stays_one(tensors):
    dense = random_weight(tensors)
    layer = torch.load(saved(Layer(dense.cpu(), as_parameter=True)), weights_only=False)
    assert isinstance(layer.weight, torch.nn.Parameter)
    assert isinstance(torch.load(saved(layer.weight), weights_only=True), torch.nn.Parameter)
    assert_stands_for(layer.to(tensors.name).weight, dense)
    assert layer.to("meta").weight.is_meta


def test_a_module_refuses_what_would_spoil_its_weight(tensors):
    dense = random_weight(tensors)
    layer = Layer(dense)
    corrupt = plain_copy(layer.weight)
    corrupt[200] ^= 1
    with pytest.raises(RuntimeError, match="rows 0 to 15"):
        layer.load_state_dict({"weight": corrupt})
    with pytest.raises(RuntimeError, match="f16 19x70 cannot replace one of f16 20x70"):
        layer.load_state_dict({"weight": tw.sparse.pack(dense[:19])})
    with pytest.raises(tw.Error, match="cannot be converted"):
        layer.type(torch.float16)
    assert_stands_for(layer.weight, dense)


def test_damage_in_storage_is_found_and_placed(backend):
    packed = tw.sparse.pack(random_weight(backend))
    with pytest.raises(tw.Error, match=f"truncated: it has {packed.nbytes - 1} bytes"):
        tw.sparse.load(plain_copy(packed)[:-1])
    stored = plain_copy(packed)
    stored[128 + 1024] = 0
    with pytest.raises(tw.Error, match="row 0, columns 0 to 3, at byte 1152"):
        tw.sparse.load(stored)
    with pytest.raises(tw.Error, match="format version 7"):
        pickle.loads(pickle.dumps(tw.sparse.load(packed)).replace(b"TWSPARSE\1", b"TWSPARSE\7"))


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda packed: packed[1152:1160].zero_(),
        lambda packed: packed.data.add_(1),
        lambda packed: setattr(packed, "data", torch.zeros_like(packed)),
        lambda packed: packed.resize_(200),
        lambda packed: packed.set_(torch.zeros_like(packed)),
    ],
)
def test_a_weight_that_was_written_to_is_checked_again(tensors, spoil, inference):
    dense = random_weight(tensors)
    with torch.inference_mode(inference):
        packed = tw.sparse.pack(dense)
        assert_stands_for(packed, dense)
        spoil(packed)
        for weight in (packed, packed.clone()):
            with pytest.raises(tw.Error, match="packed weight"):
                tw.linear(dense, weight)


def test_a_weight_does_not_keep_itself_alive(backend):
    packed = tw.sparse.pack(random_weight(backend))
    references = [weakref.ref(copy.deepcopy(packed)), weakref.ref(packed)]
    del packed
    assert [reference() for reference in references] == [None, None]


def test_a_numpy_weight_cannot_change_unseen():
    dense = np.eye(8, dtype=np.float16)
    stored = np.array(tw.sparse.pack(dense))
    packed = tw.sparse.load(stored)
    stored[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        packed[0] = 0
    assert_stands_for(packed, dense)
    writable = packed.copy()
    assert_stands_for(writable, dense)
    writable[128] ^= 1
    with pytest.raises(tw.Error, match="checksum"):
        tw.linear(dense, writable)
    assert type(packed == writable) is np.ndarray


def test_a_write_that_pytorch_does_not_count():
    dense = tw.sparse.prune(torch.randn(20, 70))
    packed, other = tw.sparse.pack(dense.half()), tw.sparse.pack(dense.bfloat16())
    packed.numpy()[:] = other.numpy()
    assert packed.dense_dtype == torch.bfloat16
    packed.numpy()[:4] = 0
    for use in (tw.sparse.load, tw.sparse.Weight.unpack):
        with pytest.raises(tw.Error):
            use(packed)
