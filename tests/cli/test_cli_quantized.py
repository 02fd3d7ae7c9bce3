"""bench and explain with quantised weights."""

import pytest

from cli_driver import compute_capability, needs_gpu, refusal, run, run_json

# Flags, the words of the label, and the bits that each weight takes with its scales.
SCHEMES = [
    ("--format int4", "int4 group=128", 4.25),
    ("--format int4 --group-size 32 --zero-points", "int4 group=32 zero_points", 4.75),
    ("--format INT4 --act-order --scale-dtype f32", "int4 group=128 scales=f32 act_order", 4.5),
    ("--format int8", "int8 group=0", 8),
    ("--format fp8", "fp8", 8),
    ("--format fp8 --quantize-input", "fp8 quantize_input", 8),
    ("--format fp8_block --quantize-input", "fp8_block quantize_input", 8.125),
    ("--format mxfp4", "mxfp4", 4.25),
    ("--format nvfp4", "nvfp4", 4.5),
]


@pytest.mark.parametrize(("flags", "words", "bits"), SCHEMES)
def test_a_format_is_checked_named_and_counted_at_its_packed_size(flags, words, bits):
    for dtype, more in (
        ("bf16", []),
        ("f16", ["--beta", 1, "--layout", "cr"]),
        ("f32", ["--bias"]),
    ):
        line = ["1x256x1024", "33x17x167", "1x1x1", "--dtype", dtype, *flags.split(), *more]
        report = run_json("bench", *line)
        for each in report["results"]:
            assert each["quantized"]["format"] == words.split()[0]
            assert each["quantize_input"] == ("quantize_input" in words)
            assert each["vs_dense"] == pytest.approx(each["dense"]["time_us"] / each["time_us"])
        if dtype == "bf16":
            first = report["results"][0]
            moved = first["gb_per_s"] * first["time_us"] * 1e3
            assert moved == pytest.approx(256 * 1024 * bits / 8, rel=0.07)
            assert report["summary"]["plain"]["vs_dense"]["worst_shape"].endswith(f"rc {words}")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--format int3", "use int4, int8, fp8, fp8_block, mxfp4, nvfp4"),
        ("--group-size 64", "need the format int4 or int8"),
        ("--format nvfp4 --zero-points", "need the format int4 or int8"),
        ("--format int4 --group-size 48", "a multiple of 32"),
        ("--format int4 --group-size 4294967296", "below 2^31"),
        ("--format int4 --scale-dtype fp8", "not e4m3"),
        ("--format int8 --act-order", "no groups"),
        ("--format int4 --quantize-input", "needs the format fp8 or fp8_block"),
        ("--format fp8 --dtype fp8", "f16, bf16 or f32 inputs"),
        ("--format int4 --sparse", "both 2:4 and quantised"),
        ("--format int4 --batch 2", "multiply M by the batch"),
    ],
)
@pytest.mark.parametrize("command", ["bench", "explain"])
def test_a_scheme_that_cannot_be_is_refused(command, flags, cause):
    assert cause in refusal(command, "8x8x8", *flags.split())


def test_explain_gives_a_verdict_against_the_dense_plan():
    product = ("explain", "16x28672x4096", "--device", "h100", "--dtype", "bf16")
    dense, quantized = run_json(*product), run_json(*product, "--format", "int4")
    assert quantized["dense"] == dense["candidates"][0]
    assert quantized["speedup"] == pytest.approx(dense["predicted_us"] / quantized["predicted_us"])
    assert "verdict: quantised is " in run(*product, "--format", "int4").stdout


@pytest.mark.parametrize(("flags", "words", "bits"), SCHEMES)
def test_the_catalog_says_which_codes_a_kernel_decodes(flags, words, bits):
    kernels = {each["kernel"]: each for each in run_json("kernels")["kernels"]}
    plan = run_json("explain", "16x4096x4096", "--device", "h100", *flags.split())
    candidates = [kernels[each["kernel"]] for each in plan["candidates"]]
    assert {each["code_bits"] for each in candidates} == {0, int(bits)}
    assert any(each["quantizes_input"] for each in candidates) == ("quantize_input" in words)


def test_an_unknown_family_is_refused():
    assert "unknown family 'marlin'" in refusal("bench", "8x8x8", "--all", "--family", "mma,marlin")


@needs_gpu
def test_all_can_be_limited_to_some_families():
    flags = ["--format", "int4", "--mode", "chained", "--all", "--family", "general", "--no-peers"]
    (result,) = run_json("bench", "9x136x520", *flags, gpu=True)["results"]
    assert {each["kernel"] for each in result["candidates"]} == {
        result["kernel"],
        "general_64x64x16",
    }
    assert all(each["time_us"] > 0 for each in result["candidates"])


@needs_gpu
def test_we_and_both_of_cublas_s_calls_are_right_in_block_fp8():
    flags = ["--dtype", "bf16", "--format", "fp8_block", "--quantize-input"]
    report = run_json("bench", "132x272x656", *flags, gpu=True)
    (result,) = report["results"]
    assert result["time_us"] > 0
    if report["cublas_version"] is None or compute_capability() != (9, 0):
        pytest.skip("the comparison needs cuBLAS on Hopper")
    assert result["cublas"]["error"] is result["cublas_fp8"]["error"] is None
    ratio = result["cublas_fp8"]["time_us"] / result["time_us"]
    assert result["vs_cublas_fp8"] == pytest.approx(ratio)
