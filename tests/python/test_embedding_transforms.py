"""Every way of differentiating a lookup gives stock's value or an error, and never a false zero."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.nn.functional import embedding_bag

import tilewright as tw


class Lookups:
    """Ours and stock's, as functions of a table, weights and indices."""

    def __init__(self, tensors, is_fused, pooling="sum"):
        self.table = tensors.random(7, 4, dtype="f32").requires_grad_()
        self.weights = tensors.random(3, 2, dtype="f32").requires_grad_()
        self.x = tensors.random(4, dtype="f32").requires_grad_()
        self.indices = tensors.move(torch.randint(7, (3, 2)))
        self.module, self.pooling = tw.EmbeddingTables([self.table], pooling=pooling), pooling
        self.optimizer = tw.optim.SGD(self.module, 1) if is_fused else None

    def ours(self, table, weights, indices):
        return func.functional_call(self.module, {"table_0": table}, (indices, None, weights))

    def stock(self, table, weights, indices):
        return embedding_bag(indices, table, mode=self.pooling, per_sample_weights=weights)

    def compare(self, program):
        torch.testing.assert_close(program(self.ours), program(self.stock))


@pytest.fixture(params=[True, False], ids=["fused", "sparse"])
def case(request, tensors):
    return Lookups(tensors, request.param)


pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")


@pytest.mark.parametrize("transform", [func.grad, func.jacrev])
def test_reverse_mode(case, transform):
    def program(lookup):
        def loss(table, weights):
            result = lookup(table, weights, case.indices).sin()
            return result.sum() if transform is func.grad else result

        return transform(loss, (0, 1))(case.table, case.weights)

    case.compare(program)
    assert case.table.grad is None


def test_a_vjp_that_outlives_its_transform(case):
    def program(lookup):
        result, pull_back = func.vjp(lambda t: lookup(t, case.weights, case.indices), case.table)
        return result, pull_back(result.cos())[0].to_dense()

    case.compare(program)


@pytest.mark.parametrize("pooling", ["sum", "mean", "max"])
def test_per_sample_gradients(tensors, pooling):
    case = Lookups(tensors, True, pooling)

    def program(lookup):
        def loss(table, x, bag):
            return (lookup(table, None, bag[None]) @ x).sin().sum()

        return func.vmap(func.grad(loss, (0, 1)), (None, None, 0))(case.table, case.x, case.indices)

    case.compare(program)


def test_vmap_over_tables_and_weights_and_then_backward(case):
    tables = torch.stack([case.table, case.table * 2]).detach().requires_grad_()
    weights = torch.stack([case.weights, -case.weights], dim=2)

    def program(lookup):
        result = func.vmap(lookup, (0, 2, None))(tables, weights, case.indices)
        return result, torch.autograd.grad(result.sin().sum(), (tables, weights))

    case.compare(program)


def test_any_derivative_of_what_follows_a_lookup(case):
    """A gradient penalty, which also trains the table."""
    # `embedding_bag` itself fails under `func.grad` with a table from outside.
    case.stock = lambda table, _, indices: table[indices].sum(1)

    def program(lookup):
        def loss(x):
            return (lookup(case.table, None, case.indices) @ x).sin().sum()

        (gradient,) = torch.autograd.grad(func.grad(loss)(case.x).square().sum(), case.table)
        return gradient.to_dense(), func.hessian(loss)(case.x)

    case.compare(program)


@pytest.mark.parametrize("is_linear", [False, True])
@pytest.mark.parametrize("first", ["table", "weights"])
@pytest.mark.parametrize("second", ["table", "weights", "x"])
def test_a_second_derivative_is_refused(case, first, second, is_linear):
    result = case.module(case.indices, None, case.weights)
    loss = result.sum() if is_linear and second != "x" else (result @ case.x).sin().sum()
    (gradient,) = torch.autograd.grad(loss, getattr(case, first), create_graph=True)
    with pytest.raises(tw.Error, match="no second derivative"):
        torch.autograd.grad(loss + gradient.sum(), getattr(case, second))


@pytest.mark.parametrize(
    ("derivative", "message"),
    [
        (lambda f, t: func.grad(lambda t: func.grad(f)(t).sum())(t), "no second derivative"),
        (lambda f, t: func.jacrev(func.jacrev(f))(t), "no second derivative"),
        (lambda f, t: torch.autograd.functional.hvp(f, t, t), "no second derivative"),
        (lambda f, t: torch.autograd.functional.jvp(f, t, t), "no second derivative"),
        (lambda f, t: torch.autograd.functional.jacobian(f, t, vectorize=True), "grads_batched"),
        (lambda f, t: func.jvp(f, (t,), (t,)), "forward-mode"),
        (lambda f, t: func.jacfwd(f)(t), "forward-mode"),
        (lambda f, t: func.hessian(f)(t), "forward-mode"),
    ],
)
def test_what_has_no_rule_is_refused(case, derivative, message):
    with pytest.raises(tw.Error, match=message):
        derivative(lambda table: case.ours(table, None, case.indices).sin().sum(), case.table)


@pytest.mark.parametrize("records", [False, True])
@pytest.mark.parametrize("dual", ["table", "weights"])
def test_a_dual_argument_is_refused(case, dual, records):
    arguments = {"table": case.table, "weights": case.weights, "indices": case.indices}
    with forward_ad.dual_level(), torch.set_grad_enabled(records):
        arguments[dual] = forward_ad.make_dual(arguments[dual], torch.ones_like(arguments[dual]))
        with pytest.raises(tw.Error, match="forward-mode"):
            case.ours(**arguments)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_tangent_that_comes_back_with_the_gradient_is_refused(case, is_compiled):
    run = torch.compile(case.module, backend="eager", disable=not is_compiled)
    result = run(case.indices)
    with forward_ad.dual_level(), pytest.raises(tw.Error, match="forward-mode"):
        torch.autograd.grad((result @ forward_ad.make_dual(case.x, case.x * 2)).sum(), case.table)
