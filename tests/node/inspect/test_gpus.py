"""Reading and checking GPUs, on a stand-in for nvidia-smi with the faults and gaps that real ones report."""

import json

import pytest

from rankyard.runner.api import Job, load_job, plan, submit
from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.contract.run.usage import GpuReading
from rankyard.runner.node.inspect import gpus
from rankyard.runner.node.inspect.gpus import check_gpus
from rankyard.runner.node.logs.log import Log
from tests.support.commands import rankyard_here
from tests.support.gpus import ECC, HOT, MEMORY, REMAP, TEMPERATURE, USE
from tests.support.jobs import log_text, project

VITAL = (USE, MEMORY, TEMPERATURE)
NO_HANDLE = "Unable to determine the device handle for GPU1: 0000:0B:00.0: Unknown Error"
NO_DRIVER = "NVIDIA-SMI has failed because it could not communicate with the NVIDIA driver."


def spec(count=2, **settings):
    return Spec("run", ["p"], 1, 1, store="", key="", gpus_per_node=count, **settings)


def test_a_reading_has_bytes_and_what_is_missing_is_none_and_no_fault(nvidia_smi, capfd):
    gaps = {USE: "[N/A]", MEMORY: "[Insufficient Permissions]", TEMPERATURE: "[Unknown Error]", ECC: "[Not Supported]"}
    nvidia_smi.show({HOT: "Active", "name": "Tesla, T4"}, gaps | {REMAP: "[N/A]", "memory.total": "nan"})
    assert gpus.Gpus(spec()).read().gpus == [
        GpuReading(0, "Tesla, T4", 97, 20480 << 20, 23028 << 20, 61, 0, is_throttled=True),
        GpuReading(1, "NVIDIA A10G"),
    ]
    assert check_gpus(spec(), 0, Log()) is None and capfd.readouterr().out == ""


def test_an_older_driver_is_asked_only_for_the_fields_that_it_knows(nvidia_smi):
    nvidia_smi.show({}, {}, unknown=[REMAP, HOT], first='echo "WARNING: infoROM is corrupted at gpu 0000:00:1E.0"')
    assert [gpu.use for gpu in gpus.Gpus(spec()).read().gpus] == [97, 97]


@pytest.mark.parametrize(
    ("second", "first", "message"),
    [
        ({ECC: 2}, "", "GPU 1 (NVIDIA A10G) is bad: 2 uncorrectable ECC error(s)"),
        ({REMAP: "Yes"}, "", "GPU 1 (NVIDIA A10G) is bad: its memory has bad rows"),
        (dict.fromkeys(VITAL, "[GPU is lost]"), "", "GPU 1 (NVIDIA A10G) is bad: nvidia-smi says: GPU is lost."),
        ({TEMPERATURE: "[GPU requires reset]", USE: "[N/A]"}, "", "nvidia-smi says: GPU requires reset."),
        (dict.fromkeys(VITAL, "[Unknown Error]"), "", "GPU 1 (NVIDIA A10G) is bad: nvidia-smi says: Unknown Error."),
        (NO_HANDLE, "", NO_HANDLE),
        ("", "", "nvidia-smi lists 1 of the node's 2 GPUs."),
        ({}, f"echo '{NO_HANDLE}'; exit 255", NO_HANDLE),
        ({}, f"echo '{NO_DRIVER}'; exit 9", f"exited with code 9, and said: {NO_DRIVER}"),
        ({}, "echo No devices were found; exit 6", "No devices were found"),
    ],
)
def test_a_bad_gpu_is_named_and_worth_a_retry(nvidia_smi, second, first, message):
    nvidia_smi.show({}, second, first=first)
    failure = check_gpus(spec(), 3, Log())
    assert (failure.kind, failure.node, failure.worth_a_retry) == ("gpu", 3, True)
    assert failure.message.startswith("Node 3") and message in failure.message and "GPU 0 " not in failure.message


def test_a_driver_that_hangs_fails_the_check(nvidia_smi, monkeypatch):
    monkeypatch.setattr(gpus, "ANSWER_SECONDS", 0.2)
    nvidia_smi.show({}, {}, first="exec sleep 60")
    assert "nvidia-smi did not answer within 0.2 s" in check_gpus(spec(), 0, Log()).message


@pytest.mark.parametrize(
    "first", ["echo Failed to initialize NVML: Unknown Error; exit 255", r"printf '\377'; exit", None]
)
def test_gpus_that_cannot_be_read_are_not_taken_for_bad(nvidia_smi, monkeypatch, tmp_path, capfd, first):
    nvidia_smi.show(first=first or "")
    if first is None:
        monkeypatch.setenv("PATH", str(tmp_path))
    assert check_gpus(spec(idle_timeout=60), 0, Log()) is None
    assert "The GPUs were not checked, and idle_timeout has no effect, as nvidia-smi" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("visible", "third", "settings", "read"),
    [
        ("1", {}, {}, [1]),
        ("GPU-20c1", {}, {}, [2]),
        ("1", NO_HANDLE, {}, [1]),
        # In each of these, the GPU that the job uses may be any.
        ("1", {"name": "Tesla T4"}, {}, [0, 1, 2]),
        ("1", {}, {"environment": {"CUDA_VISIBLE_DEVICES": "2"}}, [0, 1, 2]),
        ("MIG-a,MIG-b,MIG-c,MIG-d", {}, {}, [0, 1, 2]),
    ],
)
def test_a_node_reads_the_gpus_that_it_was_given(nvidia_smi, monkeypatch, visible, third, settings, read):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    nvidia_smi.show({}, {}, third)
    state = gpus.Gpus(spec(visible.count(",") + 1, **settings)).read()
    assert [gpu.index for gpu in state.gpus] == read and not state.problem


@pytest.mark.slow
def test_an_attempt_with_a_bad_gpu_starts_no_rank_and_the_next_goes_on_until_its_gpus_idle(
    nvidia_smi, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    in_first_attempt = f'[ "$CUDA_VISIBLE_DEVICES" = 1 ] && [ ! -d {tmp_path}/out/logs/attempt-2 ]'
    nvidia_smi.show({USE: 0}, {USE: 0}, first=f"{in_first_attempt} && echo '{NO_HANDLE}' && exit 15")
    program = """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saved in attempt", attempt)))
    def forgot_the_gpu():
        time.sleep(300)
    forgot_the_gpu()
    """
    job = project(tmp_path, program, nodes=2)
    done = rankyard_here("run", "-f", job, "--idle-timeout", "3s", "--output", tmp_path / "out", "--json")
    assert done.returncode == 1 and "idle GPUs for 3s" in done.stderr and "no effect" not in done.stderr
    result, first = json.loads(done.stdout), json.loads((tmp_path / "out/attempts/1.json").read_text())
    assert (first["failure"]["kind"], first["failure"]["node"], first["launched"]) == ("gpu", 1, None)
    assert NO_HANDLE in first["failure"]["message"]
    assert (result["failure"]["kind"], result["attempt"], result["usage"]["attempt"]) == ("idle", 2, 2)
    assert done.stderr.count("saved in attempt 2") == 2 and done.stderr.count(" in forgot_the_gpu") == 2


@pytest.mark.slow
def test_a_gpu_with_no_reading_keeps_idle_timeout_from_ending_the_run(nvidia_smi, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    nvidia_smi.show({USE: 0}, {USE: "[N/A]"})
    program = f"""
    while True:
        time.sleep(0.1)
        if (usage := Path({str(tmp_path / "out/rankyard-usage.json")!r})).exists():
            if json.loads(usage.read_text())["totals"]["idle_gpu_seconds"] > 2.5:
                break
    """
    run = submit(load_job(project(tmp_path, program, idle_timeout=1)), output=tmp_path / "out")
    assert run.wait(120).state == "succeeded", log_text(run)


@pytest.mark.parametrize(
    ("visible", "timeout", "why"),
    [("", None, "the nodes have no NVIDIA GPU"), ("0", "5m", "timeout ends the run first"), ("0", None, "nvidia-smi")],
)
def test_the_plan_says_when_idle_timeout_can_have_no_effect(monkeypatch, visible, timeout, why):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(
        "rankyard.runner.backends.local.backend.shutil", type("NoTools", (), {"which": lambda name: None})
    )
    job = Job(command=["true"], timeout=timeout)
    assert f"idle_timeout has no effect, as {why}" in plan(job.replace(idle_timeout="10m")).summary()
    assert "idle" not in plan(job).summary()
