"""tune, mostly from made-up measurements, which need no GPU."""

import os
import resource
import signal
import stat
import statistics
import subprocess
import zlib
from pathlib import Path

import pytest

from cli_driver import PROGRAM, needs_gpu, refusal, run, run_json
from measured import choice_in, plan_on_h100

HEAD = """\
tilewright_measurements 2
# Made up.
tilewright_profile 2
gpu NVIDIA H100 80GB HBM3
architecture 90
sm_count 132
shared_bytes_per_sm 233472
cache_bytes 52428800
clock_ghz 1.98
memory_gb_per_s 3352

"""
FIRST = HEAD.count("\n") + 1  # The line of the first product.
OLD = "an old profile\n"

PINNED = "16x4096x4096 f16 rc"  # The first product, as a pin has it.
PRODUCTS = [
    f"{PINNED} plain",
    "700x3072x1024 bf16 rr beta=1 plain",
    "40x8192x2048 e4m3 rc 2:4 chained",
    "2000x2048x2048 bf16 rc out=f32 2:4 bias gelu plain",
    "8 of 512x512x256 f16 rc acc=f16 plain",
    "900x1024x1024 f32 rc tf32 plain",
    "32x2048x2048 f16 rc invariant chained",
    "9x4096x4096 bf16 rc int4 group=64 scales=f32 zero_points act_order chained",
    "600x4096x2048 f16 rc fp8_block quantize_input plain",
]


@pytest.fixture(scope="module")
def plans() -> dict[str, dict]:
    return {label: plan_on_h100(label) for label in PRODUCTS}


def made_up_us(candidate: dict) -> float:
    """About half as long again as the model says."""
    return candidate["predicted_us"] * (1.5 + zlib.crc32(candidate["kernel"].encode()) % 9 / 100)


@pytest.fixture(scope="module")
def sound(plans: dict[str, dict]) -> str:
    lines = []
    for role in ("fitted", "held_out"):
        for label, plan in plans.items():
            times = (f"{c['kernel']}={made_up_us(c):.2f}" for c in plan["candidates"][:6])
            lines.append(f"{role} {label} | {' '.join(times)}\n")
    return HEAD + "".join(lines) + "end\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def refit(text: str, *flags: str) -> dict:
    Path("kept.txt").write_bytes(text.encode())
    return run_json("tune", "--from", "kept.txt", *flags)


def test_several_files_of_one_gpu_are_fitted_as_one(sound: str) -> None:
    *lines, end = sound.removeprefix(HEAD).splitlines(keepends=True)
    Path("first.txt").write_text(HEAD + "".join(lines[:3]) + end)
    second = HEAD.replace("# Made up.\n", "") + "".join(lines[3:]) + end
    Path("second.txt").write_text(second)
    both = ("tune", "--from", "first.txt", "--from", "second.txt", "--output", "joined.profile")
    run_json(*both)
    refit(sound)
    assert Path("joined.profile").read_text() == Path("tilewright.profile").read_text()

    Path("second.txt").write_text(second.replace("sm_count 132", "sm_count 114"))
    assert "second.txt: it describes another GPU than first.txt" in refusal(*both)


def files() -> set[str]:
    return {path.name for path in Path().iterdir()}


def test_a_refit_writes_a_profile_that_is_as_accurate_as_it_says(sound: str) -> None:
    report = refit(sound)
    assert files() == {"kept.txt", report["profile"]} == {"kept.txt", "tilewright.profile"}
    assert (report["pins"], report["skipped_times"]) == (0, 0)
    assert report["fitted"] == report["held_out"]  # They are the same products.

    env = {"TILEWRIGHT_PROFILE": report["profile"]}
    choices = [choice_in(line, env) for line in sound.splitlines() if line.startswith("held_out")]
    shares = [each.share_of_best for each in choices]
    assert report["held_out"] == pytest.approx(
        {
            "products": len(PRODUCTS),
            "mean_share_of_best": statistics.geometric_mean(shares),
            "worst_share_of_best": min(shares),
            "median_prediction_error": statistics.median(each.error for each in choices),
        },
        abs=1e-4,
    )


def test_the_text_shows_the_accuracy_on_what_was_held_out(sound: str) -> None:
    held_out = refit(sound)["held_out"]
    done = run("tune", "--from", "kept.txt", "--output", "mine")
    (row,) = (line.split()[2:] for line in done.stdout.splitlines() if line.startswith("held out"))
    count, *shares = held_out.values()
    assert row == [str(count), *(f"{share:.1%}" for share in shares)]
    assert "wrote mine; set TILEWRIGHT_PROFILE" in done.stdout
    assert "a fit to under 200 products may choose worse" in done.stderr


@pytest.mark.parametrize("version", [1, 2])
def test_measurements_of_every_version_still_load(version: int) -> None:
    # These files must never change.
    report = refit((Path(__file__).parents[1] / f"data/measurements_v{version}.txt").read_text())
    assert (report["fitted"]["products"], report["held_out"]["products"]) == (7, 1)
    assert (report["pins"], report["skipped_times"]) == (1, 0)


def test_what_is_held_out_does_not_change_the_profile(sound: str) -> None:
    refit(sound, "--output", "with")
    lines = [line for line in sound.splitlines(True) if not line.startswith("held_out")]
    assert refit("".join(lines), "--output", "without")["held_out"] is None
    assert Path("with").read_text() == Path("without").read_text()


def test_a_refit_pins_the_fastest_kernels(sound: str, plans: dict[str, dict]) -> None:
    winners = {label: plan["candidates"][-1]["kernel"] for label, plan in plans.items()}
    pins = [
        f"pinned {label} | {plan['kernel']}=9 {winners[label]}=8.5\n"
        for label, plan in plans.items()
    ]
    report = refit(sound.replace("end\n", "".join(pins) + "end\n"))
    assert report["pins"] == len(PRODUCTS)
    env = {"TILEWRIGHT_PROFILE": report["profile"]}
    assert {label: plan_on_h100(label, env)["kernel"] for label in PRODUCTS} == winners


def add_to_profile(lines: str) -> None:
    profile = Path("tilewright.profile")
    profile.write_text(profile.read_text().replace("\nend\n", f"\n{lines}end\n"))


def with_pin(sound: str, kernel: str) -> str:
    return sound.replace("end\n", f"pinned {PRODUCTS[0]} | {kernel}=9\nend\n")


def pinned_kernel() -> str:
    plan = plan_on_h100(PRODUCTS[0], {"TILEWRIGHT_PROFILE": "tilewright.profile"})
    assert plan["pinned"]
    return plan["kernel"]


def test_a_new_fit_keeps_the_users_pins_and_comments(sound: str, plans: dict[str, dict]) -> None:
    mine = plans[PRODUCTS[0]]["candidates"][-1]["kernel"]
    lines = f"# Mine.\npin  {PINNED} -> {mine} # Why.\npin 8x8x8 f16 rc -> of_another_build\n"
    refit(sound)
    add_to_profile(lines)
    profile = Path("tilewright.profile")
    profile.write_text(profile.read_text().replace("sm_count 132", "sm_count 132 # All of them."))
    assert refit(sound)["kept_pins"] == 2
    text = profile.read_text()
    assert lines in text
    assert "# All of them." in text
    assert pinned_kernel() == mine
    refit(sound)
    assert profile.read_text() == text
    assert files() == {"kept.txt", "tilewright.profile"}


def test_a_measurement_replaces_an_earlier_one_but_not_the_users_choice(
    sound: str, plans: dict[str, dict]
) -> None:
    first, second, mine = (each["kernel"] for each in plans[PRODUCTS[0]]["candidates"][-3:])
    refit(with_pin(sound, first))
    refit(sound)
    assert pinned_kernel() == first
    refit(with_pin(sound, second))
    assert pinned_kernel() == second

    profile = Path("tilewright.profile")
    profile.write_text(profile.read_text().replace(f"-> {second}", f"-> {mine}"))
    assert f"kept 'pin {PINNED} -> {mine}" in run("tune", "--from", "kept.txt").stderr
    assert pinned_kernel() == mine


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text.replace(b"sm_count 132", b"sm_count 114"),
        lambda text: text.replace(b"\nend", b"\npin 8x8 f16 rc -> typo\nend"),
        lambda text: text.replace(b"tilewright_profile 2", b"tilewright_profile 3"),
        lambda text: b"\0\1 no profile at all",
    ],
    ids=["another GPU", "damaged", "newer", "binary"],
)
def test_a_file_that_cannot_be_continued_is_moved_aside(sound: str, spoil) -> None:
    refit(sound)
    profile = Path("tilewright.profile")
    fresh = profile.read_bytes()
    for spare in ("tilewright.profile.old", "tilewright.profile.old2"):
        profile.write_bytes(spoil(fresh))
        assert f"{spare}\n" in run("tune", "--from", "kept.txt").stderr
        assert (profile.read_bytes(), Path(spare).read_bytes()) == (fresh, spoil(fresh))


def test_the_times_of_kernels_that_are_gone_are_counted_and_skipped(sound: str) -> None:
    report = refit(sound, "--output", "before")
    again = refit(sound.replace(" | ", " | retired_8x8x8=0.5 ", 2), "--output", "after")
    assert (again["skipped_times"], again["fitted"]) == (2, report["fitted"])
    assert Path("before").read_text() == Path("after").read_text()


def test_a_file_may_have_been_through_an_editor(sound: str) -> None:
    refit(sound, "--output", "before")
    edited = sound.replace(" | ", "\t|  ").replace("\n", "  # A note.\r\n\r\n")
    refit("\ufeff# Kept on Monday.\r\n" + edited.rstrip(), "--output", "after")
    assert Path("before").read_text() == Path("after").read_text()


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("tilewright_measurements 2\n", "", 2, "start with 'tilewright_measurements 2'"),
        ("measurements 2", "measurements 3", 1, "has version 3"),
        ("sm_count 132", "sm_count many", 6, "sm_count must be a whole number"),
        ("fitted 16", "fited 16", FIRST, "fited"),
        ("fitted 700", "fited 700", FIRST + 1, "'fited' is not fitted, held_out, pinned"),
        ("16x4096x4096", "16x4096", FIRST, "three sizes"),
        ("16x4096x4096", "0x4096x4096", FIRST, "M is 0"),
        ("f16 rc plain", "f16 plain", FIRST, "expected a product"),
        ("f16 rc plain", "f64 rc plain", FIRST, "unknown type 'f64'"),
        ("f16 rc plain", "f16 rc tanh plain", FIRST, "'tanh' is not"),
        ("f16 rc plain", "f16 rc beta=x plain", FIRST, "beta is 'x'"),
        ("f16 rc plain", "f32 rc 2:4 plain", FIRST, "must be f16, bf16 or e4m3"),
        ("f16 rc plain", "f16 rc", FIRST, "expected chained, apart or plain before '|', not 'rc'"),
        (" | ", " ", FIRST, "then '|'"),
        (" | ", " |\nfitted 8x8x8 f16 rc | ", FIRST, "then '|'"),
        (" | ", " | fast ", FIRST, "'fast' is not KERNEL=MICROSECONDS"),
        (" | ", " | a=1 a=2 ", FIRST, "a has two times"),
        *(
            (" | ", f" | a={time} ", FIRST, "the time of a must be a number from")
            for time in ("", "0", "-1", "nan", "inf", "1e999", "4,5", "4us")
        ),
        ("end\n", "", FIRST + 2 * len(PRODUCTS) - 1, "cut short"),
        ("end\n", "end\nend\n", FIRST + 2 * len(PRODUCTS) + 1, "comes after 'end'"),
        ("fitted 16", "end\nfitted 16", FIRST, "no product comes before 'end'"),
    ],
)
def test_a_damaged_file_names_the_line_and_leaves_the_old_profile(
    sound: str, old: str, new: str, line: int, cause: str
) -> None:
    Path("kept.txt").write_text(sound.replace(old, new, 1))
    Path("tilewright.profile").write_text(OLD)
    message = refusal("tune", "--from", "kept.txt")
    assert message.startswith("tilewright: kept.txt: ")
    assert f"line {line}: " in message
    assert cause in message
    assert Path("tilewright.profile").read_text() == OLD
    assert files() == {"kept.txt", "tilewright.profile"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1: measurements start with"),
        ("\0\1", "not UTF-8 text"),
        (HEAD + "fitted 8x8x8 f16 rc plain | retired=1\nend\n", "nothing to fit"),
    ],
)
def test_a_file_with_nothing_to_fit_is_refused(text: str, cause: str) -> None:
    Path("kept.txt").write_text(text)
    assert cause in refusal("tune", "--from", "kept.txt")
    assert files() == {"kept.txt"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--output nowhere/profile", "cannot write nowhere/profile: No such file"),
        ("--keep nowhere/kept", "cannot write nowhere/kept: No such file"),
        ("--output .", "not a regular file"),
        ("--output pipe", "not a regular file"),
        ("--output same --keep ./same", "--output would overwrite ./same"),
        ("--output same --from same", "--output would overwrite same"),
        ("--keep same --shapes same", "--keep would overwrite same"),
        ("--from missing", "missing: No such file"),
        ("--shapes missing", "missing: No such file"),
        ("--from a --keep b", "excludes"),
        ("--from a --shapes b", "excludes"),
        ("--dtype bf16", "requires --shapes"),
        ("--seconds 0", "--seconds"),
    ],
)
def test_bad_flags_are_refused_before_a_gpu_is_needed(line: str, cause: str) -> None:
    os.mkfifo("pipe")
    assert cause in refusal("tune", *line.split())
    assert files() == {"pipe"}


def test_without_a_gpu_it_fails_and_leaves_the_old_profile() -> None:
    Path("tilewright.profile").write_text(OLD)
    done = run("tune", "--keep", "kept.txt")
    assert (done.returncode, done.stdout) == (1, "")
    assert "no GPU" in done.stderr
    assert files() == {"tilewright.profile"}
    assert Path("tilewright.profile").read_text() == OLD


def test_a_write_that_fails_half_way_leaves_the_old_profile(sound: str) -> None:
    def fill_the_disk() -> None:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

    Path("kept.txt").write_text(sound)
    Path("tilewright.profile").write_text(OLD)
    command = [PROGRAM, "tune", "--from", "kept.txt"]
    done = subprocess.run(
        command, preexec_fn=fill_the_disk, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "cannot write tilewright.profile: File too large" in done.stderr
    assert Path("tilewright.profile").read_text() == OLD
    assert files() == {"kept.txt", "tilewright.profile"}


def test_a_profile_is_replaced_whole_and_keeps_its_link_and_permissions(sound: str) -> None:
    target = Path("target")
    target.write_text(OLD)
    target.chmod(0o640)
    Path("link").symlink_to(target)
    with target.open() as reader:
        refit(sound, "--output", "link")
        assert reader.read() == OLD
    assert Path("link").is_symlink()
    assert target.read_text().startswith("tilewright_profile")
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


@needs_gpu
def test_a_short_sweep_gives_a_profile_that_loads_and_that_a_refit_repeats() -> None:
    Path("shapes.csv").write_text("m,n,k\n24,1032,2048\n")
    Path("kept.txt").write_text("notes\n")
    flags = ["--seconds", 2, "--shapes", "shapes.csv", "--sparse", "--keep", "kept.txt"]
    report = run_json("tune", *flags, gpu=True)
    assert report["pins"] == 1
    assert Path("kept.txt.old").read_text() == "notes\n"
    assert run_json("tune", "--from", "kept.txt", "--output", "again") == report | {
        "profile": "again"
    }
    assert Path("again").read_text() == Path(report["profile"]).read_text()

    env = {"TILEWRIGHT_PROFILE": "again"}
    assert run_json("explain", "24x1032x2048", "--sparse", gpu=True, env=env)["pinned"]
