"""Why a rank failed, from the output of torch, NCCL, Gloo and their launchers."""

import subprocess
import sys

import pytest

from rankyard.runner.api import Target, load_job, submit
from rankyard.runner.contract.run.failures import LAST_LINES
from rankyard.runner.node.logs.diagnosis import RankExit, first_failure
from rankyard.runner.node.logs.last_lines import LastLines
from tests.support.jobs import project

ECHO = "RuntimeError: [/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:534] Connection closed by peer"
CUDA_ADVICE = """
CUDA kernel errors might be asynchronously reported at some other API call, so the stacktrace below might be incorrect.
For debugging consider passing CUDA_LAUNCH_BLOCKING=1
Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.
"""
REMOTE = """NCCL error: remote process exited or there was a network error, NCCL version 2.21.5
ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.
Last error:
socketProgressOpt: Call to recv from 10.0.0.7<33759> failed : Connection reset by peer"""
TIMEOUT = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE) ran for 60000 ms"


def diagnosed(output, code=1, killed_for_memory=False):
    kept = LastLines()
    kept.add(output.splitlines())
    failure = first_failure([RankExit(0, code, 0, kept.shown(), killed_for_memory)], 1)
    assert len(failure.lines) <= LAST_LINES
    return failure.kind, "\n".join(failure.lines)


def output_of(program):
    command = [sys.executable, "-u", "-X", "faulthandler", "-c", program]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def traceback(error, rank=0):
    frames = [line for depth in range(15) for line in (f'  File "train.py", line {depth}, in step', "    step()")]
    lines = ["Traceback (most recent call last):", *frames, *error.splitlines()]
    return "".join(f"[rank{rank}]: {line}\n" for line in lines)


def test_a_traceback_keeps_its_files_and_lines_and_a_missing_package_gets_advice():
    output = output_of("import no_such_package")
    assert diagnosed(output) == ("program", output.rstrip())
    assert "`requirements`" in first_failure([RankExit(0, 1, 0, output.splitlines())], 1).message


@pytest.fixture(scope="module")
def stack_dump():
    """What faulthandler prints when a program with several threads aborts."""
    return output_of(
        "import os, threading, time\n"
        "def deep(n, end): return deep(n - 1, end) if n else end()\n"
        "for _ in range(8): threading.Thread(target=deep, args=(30, lambda: time.sleep(9)), daemon=True).start()\n"
        "deep(30, os.abort)"
    )


def watchdog(error):
    """ProcessGroupNCCL logs the error, then throws it again where nothing catches it."""
    frames = "".join(f"frame #{n}: <unknown function> + 0xdc253 (0x7fc9662b0253 in /lib/libc10.so)\n" for n in range(9))
    message = f"[PG ID 0 Rank 1] Process group watchdog thread terminated with exception: {error}\n"
    message += f"Exception raised from check at ../c10/cuda/CUDAException.cpp:43 (most recent call first):\n{frames}\n"
    return (
        f"[rank1]:[E817 17:40:34.227531918 ProcessGroupNCCL.cpp:1515] {message}"
        f"terminate called after throwing an instance of 'c10::DistBackendError'\n  what():  {message}"
        f"Exception raised from ncclCommWatchdog at ProcessGroupNCCL.cpp:1521 (most recent call first):\n{frames}\n"
    )


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("CUDA error: uncorrectable ECC error encountered" + CUDA_ADVICE, "gpu"),
        ("CUDA error: an illegal memory access was encountered" + CUDA_ADVICE, "program"),
        (REMOTE, "transport"),
        (TIMEOUT, "transport"),
    ],
)
def test_the_watchdogs_error_is_found_above_the_stack_dumps(stack_dump, error, kind):
    found, shown = diagnosed(watchdog(error) + stack_dump, -6)
    assert found == kind and error.splitlines()[0] in shown


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("RuntimeError: CUDA error: unspecified launch failure", "gpu"),
        (
            "torch.AcceleratorError: CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error",
            "gpu",
        ),
        ("RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable", "gpu"),
        ("RuntimeError: CUDA error: all CUDA-capable devices are busy or unavailable", "gpu"),
        ("RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized", "gpu"),
        ("RuntimeError: Rank 0 sees no GPU.", "gpu"),
        ("RuntimeError: CUDA error: device-side assert triggered", "program"),
        ("RuntimeError: CUDA error: invalid device ordinal", "program"),
        ("RuntimeError: CUDA error: out of memory", "memory"),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "memory"),
    ],
)
@pytest.mark.parametrize("farewell", [0, 30])
def test_cudas_errors(error, kind, farewell):
    found, shown = diagnosed(traceback(error + CUDA_ADVICE) + "closing a file\n" * farewell)
    assert found == kind and error in shown


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("import sys; sys.exit('no such label')", "no such label"),
        ("raise SystemExit(3)", "halved"),
        ("raise StopIteration", "StopIteration"),
        ("import ctypes; ctypes.string_at(0)", "in string_at"),
    ],
)
def test_an_earlier_harmless_line_is_not_the_cause(ending, cause):
    kind, shown = diagnosed(output_of(f"print('Ran out of memory at 64, so the batch is halved.')\n{ending}"))
    assert kind == "program" and cause in shown


def test_an_error_that_the_program_outlived_is_not_the_cause():
    steps = "".join(f"step {step}\n" for step in range(50))
    assert diagnosed(traceback("torch.OutOfMemoryError: CUDA out of memory.") + steps)[0] == "program"


def test_an_error_in_shutting_down_is_not_the_cause():
    program = "class Loader:\n  def __del__(self): self.workers\nloader = Loader()\nraise MemoryError"
    assert "AttributeError" in (output := output_of(program)) and diagnosed(output)[0] == "memory"


def test_a_last_line_is_enough():
    assert diagnosed("loading\nRank 3 sees no GPU, but the job gave it one.")[0] == "gpu"
    at_exit = "[rank0]:[W1225 19:46:32.935 ProcessGroupNCCL.cpp:1250] Warning: process group has NOT been destroyed"
    assert diagnosed(f"Rank 3 sees no GPU.\n{at_exit}")[0] == "gpu"
    assert diagnosed("error: Ran out of memory on cuda:0 with 32 rows.\nclosing")[0] == "memory"
    notice = ["-" * 74, "MPI_ABORT was invoked on rank 0 in communicator MPI_COMM_WORLD", "with errorcode 1.", "-" * 74]
    assert diagnosed("\n".join(["CUDA error: uncorrectable ECC error encountered", *notice]))[0] == "gpu"


def launchers_report(codes, stopped=()):
    """torchrun's last words. The first of the ranks in `codes` is the one that it saw fail first."""
    first, *others = codes
    log = "1225 19:46:32.935000 26203 torch/distributed/elastic/multiprocessing/api.py:1028]"
    entries = {
        rank: f"[0]:\n  time      : 2026-01-01_00:00:00\n  host      : node\n  rank      : {rank} (local_rank: 0)\n"
        f"  exitcode  : {code} (pid: 10{rank}) \n  error_file: <N/A>\n  traceback : <N/A>\n"
        for rank, code in codes.items()
    }
    return (
        "".join(f"W{log} Sending process 10{rank} closing signal SIGTERM\n" for rank in stopped)
        + f"E{log} failed (exitcode: {codes[first]}) local_rank: 0 (pid: 10{first}) of binary: python\n"
        + 'Traceback (most recent call last):\n  File "torchrun", line 8, in <module>\n    sys.exit(main())\n'
        + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n=====\np.py FAILED\n-----\nFailures:\n"
        + "".join(entries[rank] for rank in others)
        + f"-----\nRoot Cause (first observed failure):\n{entries[first]}=====\n"
    )


def test_a_launchers_worker_is_blamed_and_not_those_that_it_brought_down(stack_dump):
    echoes = "".join(traceback(ECHO, rank) for rank in (0, 2, 3, 4, 5, 6, 7))
    all_failed = launchers_report(dict.fromkeys(range(8), 1))

    kind, shown = diagnosed(traceback("ValueError: bad label", 1) + echoes + all_failed)
    assert kind == "program" and "bad label" in shown and "peer" not in shown
    kind, shown = diagnosed(watchdog("CUDA error: uncorrectable ECC error") + stack_dump + echoes + all_failed)
    assert kind == "gpu" and "ECC" in shown
    kind, shown = diagnosed("bad config\n" + echoes + all_failed)
    assert kind == "program" and "bad config" in shown and "rank      : 1" in shown
    assert diagnosed(echoes + launchers_report({0: 1, 1: -9}), killed_for_memory=True)[0] == "memory"
    # The cause is on another node, and the launcher killed a worker that hung.
    assert diagnosed(echoes + launchers_report({0: 1, 1: -9}, stopped=[1]), killed_for_memory=True)[0] == "transport"
    assert diagnosed(watchdog(REMOTE) + stack_dump + launchers_report({1: -6}))[0] == "transport"


def failure_of(folder, program, **job):
    run = submit(load_job(project(folder / "p", program, attempts=1, **job)), Target(), output=folder / "run")
    failure = run.wait(300).failure
    return failure.kind, "\n".join([failure.message, *failure.lines])


@pytest.mark.slow
def test_gloos_unequal_sizes_are_the_programs_fault(tmp_path):
    program = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    dist.all_reduce(torch.ones(4 + 400 * rank))
    """
    kind, shown = failure_of(tmp_path, program, nodes=2)
    assert kind == "program" and "different sizes" in shown and "op.preamble.length" in shown


@pytest.mark.parametrize(
    "launcher", [["torchrun", "--nproc-per-node=2"], ["accelerate", "launch"]], ids=["torch", "hf"]
)
@pytest.mark.slow
def test_a_real_launchers_report_does_not_hide_the_error(tmp_path, launcher):
    program = """
    if rank == 0:
        raise RuntimeError("CUDA error: uncorrectable ECC" + " error encountered")
    time.sleep(60)
    """
    kind, shown = failure_of(tmp_path, program, command=[*launcher, "p.py"])
    assert kind == "gpu" and "RuntimeError: CUDA error: uncorrectable ECC error encountered" in shown


def failure_of_run(folder, program, **job):
    return submit(load_job(project(folder / "p", program, **job)), output=folder / "run").wait(120).failure


HANDLES = """
import traceback
try:
    raise RuntimeError("{}")
except RuntimeError:
    traceback.print_exc()
for step in range({}):
    print("step", step)
sys.exit("the data is bad")
"""


@pytest.mark.parametrize(
    ("error", "steps", "kind"),
    [
        ("CUDA out of memory.", 10, "program"),
        pytest.param("ncclRemoteError: a call failed", 10, "program", marks=pytest.mark.slow),
        pytest.param("CUDA out of memory.", 0, "memory", marks=pytest.mark.slow),
    ],
)
def test_an_error_that_was_caught_is_the_cause_only_if_the_program_then_gave_up(tmp_path, error, steps, kind):
    assert failure_of_run(tmp_path, HANDLES.format(error, steps)).kind == kind


@pytest.mark.slow
def test_an_uncaught_exception_under_mpi4py_fails_the_run_at_once(tmp_path):
    program = "from mpi4py import MPI\nassert rank == 0, 'no rank but the first'\nMPI.COMM_WORLD.Barrier()"
    failure = failure_of_run(tmp_path, program, nodes=2)
    assert (failure.kind, failure.rank, failure.lines[-1]) == ("program", 1, "AssertionError: no rank but the first")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "first_line"),
    [(["./go.sh"], "#!/bin/sh"), (["./go.sh"], "#!/usr/bin/env bash"), (["bash", "go.sh"], "")],
)
def test_a_script_with_windows_line_ends_is_named_as_such(tmp_path, command, first_line):
    (tmp_path / "p").mkdir()
    (script := tmp_path / "p/go.sh").write_bytes(f"{first_line}\r\n\r\ntrue\r\n".encode())
    script.chmod(0o755)
    assert "Windows line ends" in failure_of_run(tmp_path, "", command=command).message
