"""`tw.accelerate` on small models."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref

import pytest
import torch
from torch import nn

import tilewright as tw
from backends import Operators, assert_product, jit_trace, needs_gpu
from models import Tiny, logits, packed, pruned


def reasons(report):
    return {layer.name: layer.reason for layer in report.layers}


def test_layers_are_switched_in_place_and_back(tensors):
    model = Tiny().to(tensors.name)
    expected, printed = logits(model), repr(model)
    modules, attributes = list(model.modules()), [set(vars(each)) for each in model.modules()]
    state = model.state_dict(keep_vars=True)

    report = tw.accelerate(model, tokens=10)
    with tw.route() as seen:
        torch.testing.assert_close(logits(model), expected)
    assert not seen.routed  # No layer has called PyTorch's product.
    assert list(model.modules()) == modules
    assert all(state[key] is held for key, held in model.state_dict(keep_vars=True).items())
    assert list(model.state_dict()) == list(state)
    kernel = tw.explain(10, 24, 36, "f32", layout="rr", device=tensors.name).kernel
    assert [layer.name for layer in report.layers] == ["up", "down", "head"]
    assert f"  down  {kernel}\n" in str(report)

    report.undo()
    report.undo()
    assert repr(model) == printed
    assert [set(vars(each)) for each in model.modules()] == attributes
    assert torch.equal(logits(model), expected)


def test_training_follows_the_stock_model(tensors):
    stock = Tiny().to(tensors.name)
    model = copy.deepcopy(stock)
    optimizers = [torch.optim.SGD(each.parameters(), 0.05) for each in (stock, model)]
    tw.accelerate(model)  # The optimiser that was made before goes on working.
    tokens = torch.arange(10, device=tensors.name)
    for each, optimizer in zip((stock, model), optimizers, strict=True):
        for _ in range(3):
            optimizer.zero_grad()
            nn.functional.cross_entropy(each(tokens), tokens.flip(0)).backward()
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), stock.state_dict())


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_the_report_says_why_a_layer_is_left_alone():
    model = nn.ModuleDict(
        {
            "wide": nn.Linear(4, 4).double(),
            "subclass": Doubled(4, 4),
            "patched": nn.Linear(4, 4),
            "lazy": nn.LazyLinear(4),
            "normed": nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
            "attention": nn.MultiheadAttention(4, 1),
        }
    )
    model["patched"].forward = lambda x: x
    kinds = [type(each) for each in model.modules()]
    report = tw.accelerate(model)
    assert [type(each) for each in model.modules()] == kinds
    assert {name: reason.split(",")[0] for name, reason in reasons(report).items()} == {
        "wide": "its weight is torch.float64",
        "subclass": "it is a Doubled",
        "patched": "its forward method has been replaced",
        "lazy": "it is a LazyLinear",
        "normed": "it is a ParametrizedLinear",
        "attention.out_proj": "it is a NonDynamicallyQuantizableLinear",
    }
    assert str(report).startswith("0 of 6 layers")
    assert "wide                left alone: its weight is torch.float64" in str(report)


def with_compiled_autograd(layer, x):
    loss = layer(x).square().sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    return layer.weight.grad


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "use",
    [
        with_compiled_autograd,
        lambda layer, x: layer.double()(x.double()),
        lambda layer, x: torch.vmap(layer)(x),
        lambda layer, x: torch.func.grad(lambda x: layer(x).sum())(x),
        lambda layer, x: torch.func.jvp(layer, (x,), (x,)),
        lambda layer, x: layer(torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged))[1],
        lambda layer, x: layer.to("meta")(x.to("meta")).shape,
        lambda layer, x: nn.utils.parametrizations.weight_norm(layer)(x),
        lambda layer, x: jit_trace(layer, x)(x),
        lambda layer, x: pickle.loads(pickle.dumps(layer))(x),
    ],
)
def test_whatever_the_stock_layer_can_do(use):
    stock, x = nn.Linear(4, 5), torch.randn(3, 4)
    layer = copy.deepcopy(stock)
    tw.accelerate(layer)
    torch.testing.assert_close(use(layer, x), use(stock, x))


def test_a_models_hints_override_the_scope_and_touch_only_their_type(tensors):
    layer = nn.Linear(512, 1, bias=False).to(tensors.name, torch.float16)
    layer.weight.data[0] = torch.tensor([256.0] * 256 + [-256.0] * 256)
    x = tensors.full((1, 512), 256.0)  # The sum is 0, but no part of it fits in f16.

    def is_finite():
        return bool(layer(x.to(layer.weight.dtype)).isfinite())

    tw.accelerate(layer)
    assert is_finite()
    with tw.hints(accumulate="f16"):
        assert not is_finite()
        tw.accelerate(layer, accumulate="f32")
        assert is_finite()
    tw.accelerate(layer, accumulate="f16")
    assert not is_finite()
    layer.bfloat16()
    assert is_finite()


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_compiled_model(tensors, is_packed):
    model = pruned(tensors.name)
    tw.accelerate(model, sparse=is_packed, device="cpu", batch_invariant=True)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for count in (3, 9):
        tokens = torch.arange(count, device=tensors.name)
        results = compiled(tokens), model(tokens)
        assert torch.equal(*results)
        gradients = (torch.autograd.grad(each.sum(), model.embed.weight) for each in results)
        torch.testing.assert_close(*gradients)


def test_only_weights_that_are_already_sparse_are_packed(tensors):
    model = pruned(tensors.name)
    model.extra = nn.Linear(24, 8).to(tensors.name, torch.float16)
    model.single = nn.Linear(24, 8).to(tensors.name)
    expected, state = logits(model), copy.deepcopy(model.state_dict())
    dense_weight = weakref.ref(model.up.weight)

    report = tw.accelerate(model, sparse=True, device="cpu")
    gc.collect()
    assert dense_weight() is None
    assert [layer.name for layer in report.layers if layer.sparse] == ["up", "down"]
    assert reasons(report) == {
        "up": None,
        "down": None,
        "head": "it is tied to another module",
        "extra": "its weight is not 2:4",
        "single": "float32 has no 2:4 kernels",
    }
    assert [name for name, _ in model.named_parameters()] == [k for k in state if "head" not in k]
    torch.testing.assert_close(logits(model), expected, atol=2e-3, rtol=2e-3)
    assert torch.equal(logits(copy.deepcopy(model).to(tensors.name)), logits(model))

    report.undo()
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(each.requires_grad and each.is_contiguous() for each in model.parameters())


def test_packing_follows_the_verdict_for_the_tokens_and_device():
    verdicts = set()
    for tokens, n, k in (16, 2048, 2048), (8192, 2048, 64), (1, 64, 64), (8192, 64, 256):
        layer = nn.Linear(k, n, dtype=torch.float16)
        layer.weight.data = tw.sparse.prune(layer.weight)
        (outcome,) = tw.accelerate(layer, sparse=True, tokens=tokens, device="h100").layers
        assert outcome.sparse == (tw.sparse.speedup(tokens, n, k, "f16", device="h100") > 1)
        assert outcome.sparse or "predicted" in outcome.reason
        verdicts.add(outcome.sparse)
    assert verdicts == {False, True}


def test_a_layer_whose_parent_reads_its_weight_stays_dense():
    model = nn.TransformerEncoderLayer(8, 2, 16, dtype=torch.float16)
    model.linear1.weight.data = tw.sparse.prune(model.linear1.weight)
    assert (
        reasons(tw.accelerate(model, sparse=True))["linear1"] == "its parent reads weights itself"
    )


def test_so_does_one_whose_weight_a_helper_of_forward_reads():
    class Parent(nn.Sequential):
        def forward(self, x):
            return self[0](self.cast(x))

        def cast(self, x):
            return x.to(self[0].weight.dtype)

    model = Parent(nn.Linear(8, 8, dtype=torch.float16))
    model[0].weight.data = tw.sparse.prune(model[0].weight)
    assert reasons(tw.accelerate(model, sparse=True))["0"] == "its parent reads weights itself"


def test_a_packed_weight_that_was_erased_can_be_loaded_again():
    model, _ = packed()
    state, expected = copy.deepcopy(model.state_dict()), logits(model)
    model.to("meta").to_empty(device="cpu")
    assert not model.up.is_packed
    model.load_state_dict(state)
    assert model.up.is_packed
    assert torch.equal(logits(model), expected)


def test_a_state_dict_of_either_form_loads_into_either(tensors):
    sparse_model, _ = packed(tensors.name)
    dense_model = Tiny().to(tensors.name, torch.float16)
    tw.accelerate(dense_model)
    sources = [sparse_model, dense_model, pruned(tensors.name)]
    for source in sources:
        for target in map(copy.deepcopy, sources[:2]):
            target.load_state_dict({key: each.cpu() for key, each in source.state_dict().items()})
            torch.testing.assert_close(logits(target), logits(source), atol=2e-3, rtol=2e-3)


def test_a_packed_weight_of_another_shape_is_refused():
    model, _ = packed()
    state = model.state_dict() | {"up.weight": model.down.weight}
    with pytest.raises(tw.Error, match=r"up.weight is a packed torch.float16 weight of \(24, 36\)"):
        model.load_state_dict(state)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"accumulate": "f8"}, tw.Error, "accumulate must be"),
        ({"prune": True}, TypeError, "prune"),
        ({"sparse": "yes"}, tw.Error, "sparse must be True or False"),
        ({"tokens": 0}, tw.Error, "tokens must be an integer"),
        ({"device": "h1000"}, tw.Error, "h1000"),
    ],
)
def test_a_refusal_changes_nothing(keywords, error, message):
    layer = nn.Linear(4, 4)
    with pytest.raises(error, match=message):
        tw.accelerate(layer, **keywords)
    assert type(layer) is nn.Linear


WRITES = {
    "in place": lambda layer, values: layer.weight.copy_(values),
    "through data": lambda layer, values: layer.weight.data.copy_(values),
    "load_state_dict": lambda layer, values: layer.load_state_dict({"weight": values}),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@torch.no_grad()
def test_a_call_straight_after_a_write_sees_it(tensors, write):
    layer = nn.Linear(512, 1024, bias=False).to(tensors.name, torch.float16)
    tw.accelerate(layer)
    x, weights = tensors.random(1, 512), [tensors.random(1024, 512) for _ in range(3)]
    results = []
    for weight in weights:
        write(layer, weight)
        results.append(layer(x))
    for result, weight in zip(results, weights, strict=True):
        assert_product(result, x, weight.T)


def wide_layer(is_pruned=False):
    layer = nn.Linear(4096, 4096, bias=False).to("cuda", torch.float16)
    if is_pruned:
        layer.weight.data = tw.sparse.prune(layer.weight)
    return layer, torch.randn(16, 4096, device="cuda").half()


def capture(function):
    function()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function()
    return graph, result


@needs_gpu
@torch.no_grad()
def test_a_graph_sees_its_own_hidden_write_to_a_weight():
    layer, x = wide_layer()
    tw.accelerate(layer)
    left, right = (torch.randn(shape, device="cuda").half() for shape in [(4096, 16), (16, 4096)])

    def step():
        tw.matmul(left, right, out=layer.weight.data)
        return layer(x)

    graph, result = capture(step)
    for _ in range(50):
        right.normal_()
        graph.replay()
        torch.cuda.synchronize()
        assert torch.equal(result, layer(x))


@needs_gpu
@pytest.mark.parametrize("is_compiled", [False, True])
@torch.no_grad()
def test_a_captured_dense_layer_takes_a_packed_weight_in_place(is_compiled):
    layer, x = wide_layer()
    tw.accelerate(layer)
    run = torch.compile(layer, backend="aot_eager") if is_compiled else layer
    graph, result = capture(lambda: run(x))
    weight = tw.sparse.prune(torch.randn_like(layer.weight))
    layer.load_state_dict({"weight": tw.sparse.pack(weight)})
    graph.replay()
    assert_product(result, x, weight.T)


@needs_gpu
@torch.no_grad()
def test_a_captured_packed_layer_refuses_only_what_its_graph_could_not_read():
    layer, x = wide_layer(is_pruned=True)
    assert tw.accelerate(layer, sparse=True).layers[0].sparse
    graph, result = capture(lambda: layer(x))
    dense = torch.randn(4096, 4096, device="cuda").half()
    layer.load_state_dict({"weight": tw.sparse.prune(dense)})
    with pytest.raises(tw.Error, match="weight cannot be loaded where a CUDA graph would see it"):
        layer.load_state_dict({"weight": dense})
    graph.replay()
    assert_product(result, x, tw.sparse.prune(dense).T)

    del graph
    layer.load_state_dict({"weight": dense})
    assert_product(layer(x), x, dense.T)


@needs_gpu
@pytest.mark.parametrize("starts_packed", [False, True])
@torch.no_grad()
def test_a_graph_keeps_the_weight_that_its_layer_gave_up(starts_packed):
    layer, x = wide_layer(is_pruned=True)
    weight, report = layer.weight.clone(), tw.accelerate(layer, sparse=starts_packed)
    graph, result = capture(lambda: layer(x))
    given_up = weakref.ref(layer.weight)
    report.undo() if starts_packed else tw.accelerate(layer, sparse=True)
    assert given_up() is not layer.weight
    torch.cuda.empty_cache()
    graph.replay()
    assert_product(result, x, weight.T)
    with pytest.raises(tw.Error, match="packed or unpacked after the capture"):
        layer.load_state_dict({"weight": -weight})

    del graph
    layer.load_state_dict({"weight": -weight})
    assert given_up() is None
    assert not layer._load_state_dict_pre_hooks
    assert_product(layer(x), x, -weight.T)


@needs_gpu
@torch.no_grad()
def test_a_graph_from_before_acceleration_sees_a_packed_checkpoint(tmp_path):
    from safetensors.torch import save_file

    layer, x = wide_layer()
    graph, result = capture(lambda: layer(x))
    weight = tw.sparse.prune(torch.randn_like(layer.weight))
    save_file({"weight": tw.sparse.pack(weight)}, tmp_path / "packed.safetensors")
    tw.load_checkpoint(layer, tmp_path / "packed.safetensors")
    graph.replay()
    assert_product(result, x, weight.T)


@needs_gpu
@torch.no_grad()
def test_a_graph_from_before_acceleration_keeps_the_dense_weight():
    layer, x = wide_layer(is_pruned=True)
    graph, _ = capture(lambda: layer(x))
    dense = weakref.ref(layer.weight)
    assert tw.accelerate(layer, sparse=True).layers[0].sparse
    assert dense() is not None
    del graph
    assert dense() is None


@needs_gpu
def test_packing_on_the_cpu_leaves_cuda_to_a_forked_child():
    program = """
import os, torch, tilewright as tw
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(8, 8, device="meta")).half()
model[0].weight.data = tw.sparse.prune(model[0].weight)
assert tw.accelerate(model, sparse=True).layers[0].sparse
with torch.no_grad():
    model[0](torch.ones(2, 64).half())
if os.fork() == 0:
    os._exit(int(torch.ones(1, device="cuda").item() != 1))
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


@pytest.mark.parametrize("start", [nn.init.zeros_, nn.init.eye_])
def test_an_adapter_that_starts_as_two_of_four_still_trains(start):
    adapter = nn.Sequential(nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False)).half()
    start(adapter[1].weight)
    assert "trainable and mostly zeros" in reasons(tw.accelerate(adapter, sparse=True))["1"]
    adapter(torch.ones(2, 8).half()).sum().backward()
    assert adapter[1].weight.grad.all()


def test_where_only_some_layers_train_only_the_others_are_packed():
    model = pruned()
    model.up.requires_grad_(False)
    for _ in range(2):
        report = tw.accelerate(model, sparse=True, device="cpu")
        assert [layer.name for layer in report.layers if layer.sparse] == ["up"]
        assert reasons(report)["down"] == "it is trainable where other layers are frozen"


def test_an_optimiser_from_before_packing_trains_again_after_undo():
    model = pruned()
    optimizer, before = torch.optim.SGD(model.parameters(), 0.5), model.up.weight.clone()
    tw.accelerate(model, sparse=True, device="cpu").undo()
    model(torch.arange(4)).sum().backward()
    optimizer.step()
    assert not torch.equal(model.up.weight, before)


def test_undo_keeps_what_was_put_on_top_of_a_layer():
    layer, x = nn.Linear(4, 5), torch.randn(3, 4)
    expected = layer(x)
    tw.accelerate(layer)
    nn.utils.parametrizations.weight_norm(layer)
    report = tw.accelerate(layer, batch_invariant=True)
    assert (report.layers[0].reason, report.others, report.share) == (None, [], 1)
    report.undo()
    assert [each.__name__ for each in type(layer).__mro__[:2]] == ["ParametrizedLinear", "Linear"]
    torch.testing.assert_close(layer(x), expected)
    nn.utils.parametrize.remove_parametrizations(layer, "weight")
    assert type(layer) is nn.Linear
    torch.testing.assert_close(layer(x), expected)


class Bypassing(nn.Module):
    def __init__(self):
        super().__init__()
        self.called, self.read = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        x = self.called(x.to(self.called.weight.dtype))
        return nn.functional.linear(x, self.read.weight, self.read.bias)


@pytest.mark.parametrize(
    ("make", "ours"),
    [
        (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 0),
        (lambda: nn.TransformerEncoderLayer(8, 2, 16), 2),
        (lambda: nn.TransformerDecoderLayer(8, 2, 16, batch_first=True), 2),
        (Bypassing, 1),
    ],
)
@torch.no_grad()
def test_the_layers_that_are_reported_as_ours_are_those_that_run(make, ours):
    model, x = make().eval(), torch.randn(2, 3, 8)
    assert sum(bool(layer.kernel) for layer in tw.accelerate(model).layers) == ours
    with Operators() as seen:
        model(*[x] * (2 if isinstance(model, nn.TransformerDecoderLayer) else 1))
    assert len(seen) == ours


@pytest.mark.filterwarnings("ignore")
def test_the_report_gives_the_share_of_weights_and_names_the_rest():
    experts, gptq = nn.Module(), nn.Module()
    experts.gate_up = nn.Parameter(torch.zeros(11, 8, 8))
    gptq.register_buffer("qweight", torch.zeros(8, 8, dtype=torch.int32))
    gptq.register_buffer("mask", torch.ones(8, 8, dtype=torch.bool))
    parts = {"layer": nn.Linear(8, 8), "norm": nn.LayerNorm(8), "experts": experts, "gptq": gptq}
    model = nn.ModuleDict(parts | {"tied": nn.Embedding(8, 8), "wide": nn.Linear(8, 48).double()})
    model.tied.weight = model.layer.weight
    report = tw.accelerate(model)
    assert report.share == 1 / 25
    assert "They hold 4% of the weights" in str(report)
    assert {each.name: each.reason for each in report.others} == {
        "experts": "Module is no linear layer",
        "gptq": "its Module is quantised",
    }
    assert "  gptq     left alone: its Module is quantised" in str(report)
