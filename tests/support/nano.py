"""A script in nanoGPT's manner: data at a fixed path, one checkpoint that it overwrites, and a log that it extends.

The gradients are whole numbers, so that their sum, and so the weights, do not depend on the number of ranks.
"""

import io

from rankyard.runner.api import load_job, submit
from tests.support.elastic import printed, working_on
from tests.support.jobs import project
from tests.support.rig import wait_until

STEPS = 1000
_PROGRAM = f"""
import torch
import torch.distributed as dist
dist.init_process_group("gloo")
size, data = dist.get_world_size(), torch.tensor(list(Path("data/plays/train.bin").read_bytes()))
os.makedirs("out", exist_ok=True)
state = torch.load("out/ckpt.pt") if os.path.exists("out/ckpt.pt") else {{"weight": torch.zeros(2000), "step": 0}}
weight = state["weight"]
for step in range(state["step"] + 1, {STEPS} + 1):
    starts = torch.randint(len(data) - 2000, (12,), generator=torch.Generator().manual_seed(step))
    gradient = sum(data[start : start + 2000] for start in starts[rank::size])
    dist.all_reduce(gradient)
    weight = weight * 0.999 + gradient
    if rank == 0:
        with open("out/log.txt", "a") as log:
            print(step, file=log)
        if step % 5 == 0:
            torch.save({{"weight": weight, "step": step}}, "out/ckpt.pt")
        print("did step", step)
    time.sleep(0.2 * (size in json.loads(os.environ["SLOW_ON"])))
dist.destroy_process_group()
"""


def saved(run):
    import torch

    return torch.load(io.BytesIO(content)) if (content := run.read("out/ckpt.pt")) else {"step": 0}


def survives_a_lost_host_and_a_resize(folder, target, lose, sizes):
    """It has the first size until `lose` takes its main node, then the second, and it ends on the third."""
    file = project(folder / "p", _PROGRAM, mounts={"data/plays": "data/plays"}, environment={"SLOW_ON": "[]"})
    (folder / "p/data/plays").mkdir(parents=True)
    (folder / "p/data/plays/train.bin").write_bytes(bytes(n * n % 251 for n in range(9000)))
    (folder / "p/.gitignore").write_text("*.bin\nout\n")
    undisturbed = submit(job := load_job(file), output=folder / "undisturbed")
    assert undisturbed.wait(120).state == "succeeded"

    job = job.replace(nodes=f"1-{sizes[0]}", environment={"SLOW_ON": str(sizes[:2])})
    run = submit(job, target, output=folder / "run")
    first = working_on(run, sizes[0], sign="did step")
    stored = wait_until(lambda: saved(run)["step"], 120, "a stored checkpoint")
    lose(run, first.roster[0])
    run.resize(sizes[1])
    second = working_on(run, sizes[1], first.generation, "did step", times=8)
    assert int(printed(run, second.generation, "did step")[0].split()[-1]) > stored
    run.resize(sizes[2])
    status = run.wait(400)

    assert status.state == "succeeded" and status.attempt > second.generation, status
    assert saved(run)["weight"].equal(saved(undisturbed)["weight"])
    assert set(map(int, run.read("out/log.txt").split())) == set(range(1, STEPS + 1))
