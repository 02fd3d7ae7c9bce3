"""Pickles name modules of the package. The samples must never be written again: users have such."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tilewright as tw
from tilewright import _moved

DATA = Path(__file__).parents[1] / "data"
OBJECTS = DATA / "pickled_objects_v1.pt"


def test_models_weights_and_reports_of_version_1_open():
    pytest.importorskip("transformers")
    stored, eye = torch.load(OBJECTS, weights_only=False), torch.eye(4).half()
    model = stored["model"]
    assert [type(layer).__name__ for layer in model] == ["AcceleratedLinear", "AcceleratedConv1D"]
    assert model[0].is_packed
    model.load_state_dict(stored["state_dict"])
    assert model(eye).tolist() == [[2] * 4] * 4
    assert stored["weight"].unpack().tolist() == eye.tolist()
    assert stored["array_weight"].unpack().tolist() == eye.tolist()
    assert tw.EmbeddingTables([stored["table"]])(torch.tensor([[0]])).tolist() == [[0, 255]]
    assert [layer.sparse for layer in stored["layer_reports"]] == [True, False]
    assert stored["route_report"].routed.total() == 0


@pytest.mark.parametrize("kind", ["array", "tensor"])
def test_tables_of_version_1_give_the_upgrade_step(kind):
    with pytest.raises(tw.Error, match="save their state_dict with that version"):
        pickle.loads((DATA / f"pickled_{kind}_tables_v1.pkl").read_bytes())


def test_every_moved_class_is_found():
    pytest.importorskip("transformers")
    for module, _, names in _moved._MOVES:
        for name in names:
            assert pickle.loads(f"ctilewright.{module}\n{name}\n.".encode()).__name__ == name


def test_a_former_module_is_found_before_the_package_is_imported():
    program = r"import pickle; assert pickle.loads(b'ctilewright._tables\nArrayTables\n.')"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def test_a_quantised_table_keeps_its_public_name():
    table = tw.embedding.quantize(torch.ones(1, 2), "torch_int8")
    assert b"ctilewright.embedding\nQuantizedTable\n" in pickle.dumps(table, protocol=2)
