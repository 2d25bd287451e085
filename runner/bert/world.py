"""This rank's place among the others, and its device."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

# A last resort, long enough for a peer to tokenise. The supervisor notices a lost or stalled node far sooner.
_PATIENCE = timedelta(hours=12)


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    device: torch.device
    # Carries gradients: NCCL between GPUs, else Gloo. None for a rank alone. Small messages always go by Gloo.
    group: Any = None

    @classmethod
    def join(cls) -> "World":
        rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        gpus = [str(torch.cuda.get_device_properties(n).uuid) for n in range(torch.cuda.device_count())]
        if size == 1:
            return cls(0, 1, torch.device("cuda:0" if gpus else "cpu"))
        dist.init_process_group("gloo", rank=rank, world_size=size, timeout=_PATIENCE)
        world = cls(rank, size, torch.device("cpu"), dist.group.WORLD)
        seen = world.gather(gpus)
        if not all(seen):
            return world
        # Ranks that see the same GPUs take them in turn. Local nodes may have to share one, which NCCL refuses.
        device = torch.device("cuda", seen[:rank].count(gpus) % len(gpus))
        torch.cuda.set_device(device)
        shared = len(set(world.gather(gpus[device.index]))) < size
        return cls(rank, size, device, world.group if shared else dist.new_group(backend="nccl", timeout=_PATIENCE))

    def leave(self) -> None:
        """Wait for rank 0's files: the launcher stops every rank soon after one has failed."""
        if self.size > 1:
            dist.barrier()
            dist.destroy_process_group()

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def share(self, count: int) -> slice:
        """This rank's part of `count` things. It may be empty."""
        return slice(-(-count * self.rank // self.size), -(-count * (self.rank + 1) // self.size))

    def copy_from_first(self, model: torch.nn.Module) -> None:
        if self.group is not None:
            for tensor in (*model.parameters(), *model.buffers()):
                agreed = tensor.detach().contiguous()
                dist.broadcast(agreed, 0, self.group)
                tensor.detach().copy_(agreed)

    def say(self, message: str) -> None:
        if self.rank == 0:
            print(message, flush=True)
