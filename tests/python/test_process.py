"""The package's footprint in its process: imports, references, memory and threads."""

import contextlib
import gc
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tilewright as tw
from backends import assert_product


def test_frameworks_are_imported_only_by_the_program():
    program = """
import sys, tilewright as tw
tw.explain(1, 1, 1, "f16", device="cpu")
assert not {"numpy", "torch"} & sys.modules.keys()
import numpy
assert tw.matmul(numpy.ones(3, "f4"), numpy.ones(3, "f4")) == 3
table = tw.embedding.quantize(numpy.ones((2, 4), "f4"), "torch_int8")
assert tw.EmbeddingTables([table])(numpy.array([0, 1]), numpy.array([0, 2])).sum() == 8
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_call_obeys_its_profile(tmp_path):
    gpu = torch.cuda.get_device_properties(0)
    kernel = tw.explain(16, 136, 1024, "f16").candidates[-1].kernel
    program = """
import torch, tilewright as tw
x, weight = (torch.ones(rows, 1024, dtype=torch.half, device="cuda") for rows in (16, 136))
assert (tw.linear(x, weight) == 1024).all()
assert tw.explain(16, 136, 1024, "f16").pinned
"""

    def run_with(sm_count):
        (tmp_path / "profile").write_text(f"""tilewright_profile 1
            gpu {gpu.name}
            architecture {gpu.major}{gpu.minor}
            sm_count {sm_count}
            shared_bytes_per_sm 65536
            cache_bytes 1048576
            clock_ghz 1
            memory_gb_per_s 1000
            pin 16x136x1024 f16 rc -> {kernel}
            end""")
        settings = {"TILEWRIGHT_PROFILE": str(tmp_path / "profile"), "TILEWRIGHT_LOG": "1"}
        return subprocess.run(
            [sys.executable, "-c", program],
            env=os.environ | settings,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    done = run_with(gpu.multi_processor_count)
    assert done.returncode == 0, done.stderr
    assert f": {kernel}, predicted" in done.stderr
    assert "profile, line 4: it is for" in run_with(gpu.multi_processor_count + 1).stderr


def test_nothing_leaks(backend):
    arrays = [backend.random(*shape) for shape in [(3, 4), (5, 4), (5,), (3, 5)]]
    x, weight, bias, out = arrays

    def exercise():
        for _ in range(300):
            tw.linear(x, weight, bias, c=out, beta=0.5, out=out, tf32=True)
            tw.linear(x, weight, out_dtype="f32")
            tw.explain(3, 5, 4, x.dtype, device="cpu")
            for wrong in [{"c": bias[1:]}, {"bias": [1]}, {"kernel": "none", "out": out}]:
                with contextlib.suppress(tw.Error):
                    tw.linear(x, weight, **wrong)
        sys._clear_type_cache()  # It keeps up to thousands of the names that were looked up.
        gc.collect()  # Only a full one empties Python's free lists.
        return [sys.getrefcount(array) for array in arrays], sys.getallocatedblocks()

    (references, blocks), (later_references, later_blocks) = exercise(), exercise()
    assert later_references == references
    assert later_blocks - blocks < 300
    result = weakref.ref(tw.linear(x, weight))
    assert result() is None


def test_calls_from_many_threads(backend):
    weight, inputs = backend.random(48, 256), [backend.random(m, 256) for m in range(1, 33)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: tw.linear(x, weight), inputs))
    for x, result in zip(inputs, results, strict=True):
        assert_product(result, x, weight.T)


def test_a_cpu_product_lets_other_threads_run():
    a, out = np.ones((256, 256), np.float32), np.empty((256, 256), np.float32)
    has_run = threading.Event()

    def multiply():
        for _ in range(1000):
            tw.matmul(a, a, out=out)
            if has_run.is_set():
                return True
        return False

    # With forced switches out of the way, only the product can hand over the interpreter.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        with ThreadPoolExecutor(1) as pool:
            was_interrupted = pool.submit(multiply)
            has_run.set()
            assert was_interrupted.result()
    finally:
        sys.setswitchinterval(interval)
