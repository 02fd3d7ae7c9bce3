"""distilgpt2 in float32, accelerated beside stock. It is fetched from the Hugging Face hub."""

import copy
import os

import pytest
import torch
import transformers

import tilewright as tw

NAME = "distilbert/distilgpt2"
TEXT = "The capital of France is Paris, and the capital of Italy is"


@pytest.fixture(scope="module")
def pretrained():
    try:
        tokens = transformers.AutoTokenizer.from_pretrained(NAME)(TEXT, return_tensors="pt")
        return transformers.AutoModelForCausalLM.from_pretrained(NAME).eval(), tokens.input_ids
    except OSError:
        if os.environ.get("HF_HUB_OFFLINE") == "1":
            pytest.skip(f"{NAME} is not cached, and HF_HUB_OFFLINE is set")
        raise


@pytest.fixture
def pair(pretrained, tensors):
    model, tokens = pretrained
    stock, accelerated = (copy.deepcopy(model).to(tensors.name) for _ in range(2))
    report = tw.accelerate(accelerated)
    assert [layer.reason for layer in report.layers] == [None] * 25
    assert accelerated.lm_head.weight is accelerated.transformer.wte.weight
    return stock, accelerated, tokens.to(tensors.name)


def test_greedy_tokens_are_the_same(pair):
    *models, tokens = pair
    options = {"attention_mask": torch.ones_like(tokens), "do_sample": False, "pad_token_id": 0}
    stock, accelerated = (each.generate(tokens, max_new_tokens=16, **options) for each in models)
    assert stock.shape[1] == tokens.shape[1] + 16
    assert accelerated.tolist() == stock.tolist()


def test_training_losses_are_the_same(pair):
    *models, tokens = pair

    def losses(model):
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        for _ in range(3):
            optimizer.zero_grad()
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            yield loss.item()

    stock, accelerated = (list(losses(model)) for model in models)
    assert stock[2] < 0.9 * stock[0]
    assert accelerated == pytest.approx(stock, rel=1e-4)


def test_from_pretrained_takes_a_name_on_the_hub(pretrained):
    stock, tokens = pretrained
    with torch.no_grad():
        assert torch.equal(tw.from_pretrained(NAME)(tokens).logits, stock(tokens).logits)
