"""torchrun, accelerate and Trainer, as they are: the nodes must make one training."""

import re
import shlex

import pytest

from rankyard.runner.api import Job, RankyardError, plan
from rankyard.runner.contract.job.launchers import find_launcher
from rankyard.runner.node.context import Peers
from rankyard.runner.node.ranks.framework_env import framework_variables, with_launcher_options
from tests.frameworks.running import assert_one_training, output_of, start


def planned(command, **settings):
    return plan(Job(command=shlex.split(command), nodes=2).replace(**settings))


def test_ranks_are_told_how_many_gpus_their_node_was_given(tmp_path, monkeypatch, nvidia_smi):
    nvidia_smi.show({}, {}, {}, {})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    text = output_of(start(tmp_path, "sh", "-c", "echo $(RANKYARD_GPUS) GPUs, $ACCELERATE_USE_CPU.", ranks_per_node=1))
    assert "[node 1] 2 GPUs, ." in text


def places(text):
    return sorted(re.findall(r"\[node (\d)\] process (\d of \d) with (.*)", text))


@pytest.mark.slow
def test_trainer_makes_one_training_on_cpu_nodes(tmp_path):
    assert_one_training(output_of(start(tmp_path, "python3", "trainer.py")), nodes=2, processes=2)


@pytest.mark.slow
def test_accelerate_launch_makes_one_training_whatever_its_file_says(tmp_path):
    (config := tmp_path / "laptop.yaml").write_text(
        "compute_environment: LOCAL_MACHINE\ndistributed_type: 'NO'\nuse_cpu: true\nrdzv_backend: c10d\n"
        "num_machines: 1\nnum_processes: 1\nmachine_rank: 0\n"
    )
    run = start(tmp_path, "accelerate", "launch", "--config_file", str(config), "--cpu", "accelerated.py")
    assert_one_training(output_of(run), nodes=2, processes=2)


@pytest.mark.slow
def test_torchrun_runs_once_a_node_and_starts_a_process_for_each_rank(tmp_path):
    text = output_of(start(tmp_path, "torchrun", "place.py", "--standalone", ranks_per_node=2))
    assert places(text) == [(str(rank // 2), f"{rank} of 4", "['--standalone']") for rank in range(4)]


@pytest.mark.slow
def test_a_c10d_rendezvous_is_made_static_so_that_rank_0_stays_on_node_0(tmp_path):
    command = "torchrun --nnodes=2 --rdzv_id=7 --rdzv_backend=c10d --rdzv_endpoint=127.0.0.1:1 place.py"
    assert "with the static one" in planned(command).notices[-1]
    assert places(output_of(start(tmp_path, *command.split()))) == [("0", "0 of 2", "[]"), ("1", "1 of 2", "[]")]


@pytest.mark.slow
def test_a_stall_shows_the_stacks_of_torchruns_own_processes(tmp_path):
    # The rank gets the signal that ends a stall, so that the test need not wait for one.
    (stuck := tmp_path / "stuck.py").write_text("import os, time\nos.kill(os.getppid(), 6); time.sleep(60)")
    run = start(tmp_path, "torchrun", str(stuck), nodes=1)
    assert run.wait(300).state == "failed"
    assert any('stuck.py", line 2 in <module>' in line.text for line in run.logs())


@pytest.mark.slow
def test_a_script_that_calls_torchrun_joins_the_nodes_and_its_own_flags_win(tmp_path):
    text = output_of(start(tmp_path, "sh", "-c", "torchrun --nproc-per-node 2 place.py"))
    assert places(text) == [(str(rank // 2), f"{rank} of 4", "[]") for rank in range(4)]


@pytest.mark.parametrize(
    ("command", "ranks", "processes"),
    [
        ("torchrun p.py", None, 4),
        ("torchrun p.py", 2, 2),
        ("/opt/bin/torchrun --nproc_per_node 3 p.py --nnodes 1", 1, 3),
        ("env A=1 uv run torchrun -t3 --nproc=3 -m p", None, 3),
        ("python3.11 -u -m torch.distributed.run --nnodes 1:2 --node_rank=$(RANK) p.py", None, 4),
        ("python3 -m torch.distributed.launch --use_env --nproc-per-node 2 p.py", None, 2),
        ("accelerate launch --multi_gpu --num_processes 6 p.py --num_processes 1", None, 3),
        ("python3 -m accelerate.commands.launch p.py", None, 4),
        ("python3 p.py -m torch.distributed.run", None, None),
        ("echo torchrun", None, None),
    ],
)
def test_on_gpu_nodes_a_launcher_has_the_whole_node(monkeypatch, command, ranks, processes):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7")
    spec = planned(command, ranks_per_node=ranks).spec
    assert (spec.ranks_per_node, spec.launcher_processes) == ((1, processes) if processes else (4, None))


def test_on_gpu_nodes_accelerate_keeps_its_mode_and_a_scripts_torchrun_takes_every_gpu(monkeypatch):
    from accelerate.commands.launch import launch_command_parser

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    peers = Peers(["10.0.0.1", "10.0.0.2"], 1234, [1, 2])
    spec = planned("accelerate launch --config_file fsdp.yaml --rdzv_backend c10d p.py -x").spec
    read = launch_command_parser().parse_args(with_launcher_options(spec.command, spec, peers, 1)[2:])
    assert (read.num_machines, read.num_processes, read.machine_rank, read.multi_gpu) == (2, 4, 1, False)
    assert read.rdzv_backend == "static"
    assert (read.main_process_ip, read.main_process_port, read.training_script_args) == ("10.0.0.1", 1234, ["-x"])

    variables = framework_variables(planned("bash go.sh", ranks_per_node=1).spec, peers, 1)
    assert variables["PET_NPROC_PER_NODE"] == "2" and "ACCELERATE_USE_CPU" not in variables


@pytest.mark.parametrize(
    ("command", "is_set"), [("python3 p.py", False), ("torchrun p.py", False), ("torchrun --nproc auto p.py", True)]
)
def test_a_process_that_is_alone_keeps_its_own_choice_of_device(monkeypatch, command, is_set):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    variables = framework_variables(planned(command, nodes=1).spec, Peers(["127.0.0.1"], 1, [2]), 0)
    assert ("ACCELERATE_USE_CPU" in variables) == is_set


def test_every_option_of_the_real_launchers_is_told_from_the_script():
    from accelerate.commands.launch import launch_command_parser
    from torch.distributed.run import get_args_parser

    for words, parser in ((["torchrun"], get_args_parser()), (["accelerate", "launch"], launch_command_parser())):
        for action in parser._actions:
            for flag in action.option_strings:
                command = [*words, flag, *([] if action.nargs == 0 else ["1"]), "p.py", "x"]
                assert command[find_launcher(command).script] == "p.py", flag


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("torchrun --standalone p.py", "would train alone"),
        ("torchrun --nnodes 1 p.py", "--nnodes 1, but the job has 2"),
        ("torchrun --nnode=3 p.py", "--nnodes 3, but the job has 2"),
        ("torchrun --node_rank 0 p.py", "its own number"),
        ("torchrun --master_addr=localhost p.py", "only once it has started"),
        ("torchrun --rdzv-endpoint localhost:29500 p.py", "only once it has started"),
        ("torchrun --nproc-per-node 2 p.py --device=$(LOCAL_RANK)", "read LOCAL_RANK from its environment"),
        ("accelerate launch --num_machines 1 p.py", "the job has 2"),
        ("accelerate launch --num_processes 1 p.py", "shared evenly"),
        ("accelerate launch --num_processes $(WORLD_SIZE) p.py", "must be a number"),
        ("accelerate launch --use_deepspeed --deepspeed_multinode_launcher pdsh p.py", "ssh"),
        ("mpirun -np 2 ./a.out", "Remove mpirun"),
        ("horovodrun -np 2 python3 p.py", "Remove horovodrun"),
    ],
)
def test_what_cannot_be_one_training_is_refused(command, message):
    with pytest.raises(RankyardError, match=message):
        planned(command)


@pytest.mark.parametrize(
    "command", ["torchrun --standalone --nnodes=1 --node-rank 0 --rdzv-backend c10d p.py", "mpirun -np 2 ./a.out"]
)
def test_on_one_node_those_commands_are_right(command):
    assert planned(command, nodes=1).spec.world_size == 1
