"""`$(NAME)` in the command and the environment, and the variables that rankyard sets for frameworks."""

import json
from pathlib import Path

import pytest

from rankyard.runner.api import Job, RankyardError, plan, submit
from rankyard.runner.backends.batch.planning.fit import shape_problems
from rankyard.runner.contract.job.variables import expand
from rankyard.runner.jobs.job import BuiltInJob
from rankyard.runner.node.context import NodeContext, Peers
from rankyard.runner.node.ranks.command import rank_program
from tests.frameworks.running import output_of, start
from tests.support.account import example_outputs

SHOW = """
import json, os, sys, time
from pathlib import Path
folder = Path(os.environ["RANKYARD_RUN_DIR"])
(folder / f"{os.environ['RANK']}.json").write_text(json.dumps([sys.argv[1:], dict(os.environ)]))
(folder / "checkpoints/step-1").mkdir(parents=True, exist_ok=True)
(folder / f"checkpoints/step-1/DONE.{os.environ['RANK']}-of-{os.environ['WORLD_SIZE']}").touch()
"""


def shown(run, rank):
    output_of(run)
    return json.loads(run.read(f"{rank}.json"))


def test_own_variables_are_expanded_on_each_node_and_nothing_else_is(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    monkeypatch.setenv("NCCL_DEBUG", "INFO")
    monkeypatch.setenv("RANKYARD_CHECKPOINT", "of the run that started this one")
    (data := tmp_path / "my $(RANK) data").touch()
    untouched = ["$(date)", "$(TOKEN)", "$(HOME)", "$RANK", "$(RANK", "$$", ""]
    words = ["--data=$(RANKYARD_INPUT_MY_DATA)", "$(RANK)/$(RANKYARD_NODES)", "--from=$(RANKYARD_CHECKPOINT)"]
    run = start(
        tmp_path,
        *["python3", "-c", SHOW, *words, "$$(RANK)", *untouched],
        inputs={"my-data": str(data)},
        secrets={"TOKEN": "ssm:/token"},
        environment={"OUT": "$(RANKYARD_RUN_DIR)/out", "FROM": "$(RANKYARD_CHECKPOINT)"},
    )

    for rank in range(2):
        arguments, environment = shown(run, rank)
        assert arguments == [f"--data={data}", f"{rank}/2", "$(RANK)", *untouched]
        assert environment["OUT"] == environment["RANKYARD_RUN_DIR"] + "/out"
        assert not {"FROM", "RANKYARD_CHECKPOINT"} & environment.keys()
        assert environment["NCCL_DEBUG"] == "WARN"


def test_with_a_checkpoint_the_argument_is_given_and_the_jobs_own_settings_win(tmp_path):
    own = {"NCCL_DEBUG": "TRACE", "TF_CONFIG": "{}", "FROM": "$(RANKYARD_CHECKPOINT)"}
    job = Job(command=["python3", "-c", SHOW, "--from=$(RANKYARD_CHECKPOINT)"], environment=own)
    output_of(first := submit(job, output=tmp_path / "first"))

    arguments, environment = shown(submit(job, output=tmp_path / "second", resume=first), 0)

    assert Path(environment["FROM"]).name == "step-1"
    assert arguments == [f"--from={environment['FROM']}"]
    assert (environment["NCCL_DEBUG"], environment["TF_CONFIG"]) == ("TRACE", "{}")


def test_what_staging_adds_to_a_variable_is_kept_and_a_secret_is_not_expanded(tmp_path):
    spec = plan(Job(command=["p"], environment={"PATH": "/$(RANK)"})).spec
    context, peers = NodeContext(0, 1, tmp_path, tmp_path, tmp_path, 1), Peers(["127.0.0.1"], 1, [2])
    staged = {"PATH": "/packages:/$(RANK)", "TOKEN": "$(RANK)"}

    given = rank_program(spec, context, peers, 0, folder=tmp_path, mpi={}, staged=staged)["environment"]

    assert (given["PATH"], given["TOKEN"]) == ("/packages:/0", "$(RANK)")


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("$(RANKYARD_CHECKPOINT)", None),
        ("+trainer.ckpt_path=$(RANKYARD_CHECKPOINT)", None),
        ("--weights=$(RANKYARD_CHECKPOINT)/model.pt", None),
        ("python3 p.py --from=$(RANKYARD_CHECKPOINT)", "python3 p.py --from="),
        ('--set={"from":"$(RANKYARD_CHECKPOINT)","lr":1}', '--set={"from":"","lr":1}'),
    ],
)
def test_with_no_checkpoint_only_a_word_that_says_nothing_else_is_left_out(text, result):
    assert expand(text, {}) == result


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": ["p", "$(RANKYARD_RUNDIR)"]}, r"nearest is \$\(RANKYARD_RUN_DIR\)"),
        ({"command": ["sh", "-c", "p $(RANKYARD_INPUT_DATA)"]}, "Add it to `inputs`"),
        ({"environment": {"A": "$(RANKYARD_OUT)"}}, "environment.A uses"),
        ({"command": ["p", "--from", "$(RANKYARD_CHECKPOINT)", "-v"]}, r"--from=\$\(RANKYARD_CHECKPOINT\)"),
        ({"command": ["p", "--from", "$(A)"], "environment": {"A": "$(RANKYARD_CHECKPOINT)"}}, "as one word"),
        ({"command": ["$(RANKYARD_CHECKPOINT)/p"]}, "Name a program first"),
    ],
)
def test_what_cannot_be_expanded_is_refused(settings, message):
    with pytest.raises(RankyardError, match=message):
        plan(Job(command=["p"]).replace(**settings))


def test_the_jobs_own_variables_are_put_in_and_its_record_keeps_their_names(monkeypatch):
    monkeypatch.setenv("TOKEN", "hidden")
    command = ["p", "--lr=$(LR)", "$(OUT)", "$$(LR)", "$(TOKEN)", "$(A)"]
    own = {"LR": "1e-4", "OUT": "$(RANKYARD_RUN_DIR)/$(LR)", "A": "a$(B)", "B": "b$(A)"}

    planned = plan(Job(command=command, environment=own, secrets={"TOKEN": "ssm:/token"}))

    assert planned.spec.command == ["p", "--lr=1e-4", "$(RANKYARD_RUN_DIR)/1e-4", "$(LR)", "$(TOKEN)", "ab$(A)"]
    assert planned.spec.environment["OUT"] == "$(RANKYARD_RUN_DIR)/1e-4"
    assert (planned.record.job["command"], planned.record.job["environment"]) == (command, own)
    assert ["a secret is never put in" in each for each in planned.notices] == [True]


def test_a_built_in_jobs_arguments_are_data():
    assert plan(BuiltInJob(command=["python3", "--column=$(RANKYARD_X)", "$RANKYARD_X"])).notices == []


@pytest.mark.parametrize(
    ("settings", "notice"),
    [
        ({"command": ["p", "--out=$RANKYARD_RUN_DIR/x"]}, "$(RANKYARD_RUN_DIR)"),
        ({"command": ["bash", "go.sh", "${RANKYARD_NODE}"]}, "$(RANKYARD_NODE)"),
        ({"command": ["sh", "-c", "p"], "environment": {"A": "$RANKYARD_RUN_DIR"}}, "environment.A"),
        ({"command": ["p", "--lr=$LR"], "environment": {"LR": "1"}}, "For its value: $(LR)"),
        ({"command": ["p", "--lr=$(LR)"]}, "--env and --sweep"),
        ({"environment": {"PATH": "/bin:$(PATH)"}}, "$(PATH) in environment.PATH"),
        ({"command": ["p", "$(A)", "$$(B)"], "environment": {"A": "1"}}, None),
        ({"command": ["/bin/bash", "-euc", "echo $(date) $RANKYARD_RUN_DIR"]}, None),
        ({"command": ["p", "$RANKING"]}, None),
    ],
)
def test_a_variable_that_nothing_will_expand_gets_a_notice(settings, notice):
    notices = plan(Job(command=["p"]).replace(**settings)).notices
    assert [notice in each for each in notices] == ([True] if notice else [])


def test_a_pools_folder_is_refused_where_there_is_none(tmp_path):
    job = Job(command=["p", "$(RANKYARD_SCRATCH)", "$(RANKYARD_SHARED_DIR)"])
    assert len(shape_problems(job, example_outputs())) == 1
    assert shape_problems(job, example_outputs(shared_folder="/mnt/shared")) == []

    run = start(tmp_path, *job.command, nodes=1)
    assert run.wait(60).state == "failed"
    assert "$(RANKYARD_SHARED_DIR), which is not set here" in run.attempts()[0].failure.lines[-1]


@pytest.mark.parametrize(
    ("servers", "tasks"),
    [(0, ["worker 0", "worker 1", "worker 2", "worker 3"]), (1, ["chief 0", "worker 0", "ps 0", "ps 1"])],
)
@pytest.mark.slow
def test_every_rank_has_its_own_task_in_one_tensorflow_cluster(tmp_path, servers, tasks):
    # The chief's end stops the others, so all wait for each other.
    program = SHOW + f"met = Path({str(tmp_path)!r})\n(met / (os.environ['RANK'] + '.here')).touch()\n"
    program += "while len([*met.glob('*.here')]) < 4: time.sleep(0.1)"
    run = start(tmp_path, "python3", "-c", program, ranks_per_node=2, parameter_servers=servers)

    configs = [json.loads(shown(run, rank)[1]["TF_CONFIG"]) for rank in range(4)]

    assert ["{type} {index}".format(**config["task"]) for config in configs] == tasks
    assert all(config["cluster"] == configs[0]["cluster"] for config in configs)
    assert len({config["cluster"][config["task"]["type"]][config["task"]["index"]] for config in configs}) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nodes": 2}, "3 nodes or more"),
        ({"nodes": 1, "ranks_per_node": 2}, "2 nodes or more"),
        ({"nodes": 3, "command": ["torchrun", "p.py"]}, "PyTorch's"),
    ],
)
def test_parameter_servers_need_a_chief_and_a_worker(settings, message):
    with pytest.raises(RankyardError, match=message):
        plan(Job(command=["p"], parameter_servers=1).replace(**settings))
