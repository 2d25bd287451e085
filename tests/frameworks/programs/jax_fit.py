"""An ordinary JAX program. Each process says which rows it saw, and what it learnt."""

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

jax.distributed.initialize()
mesh = jax.make_mesh((jax.device_count(),), ("rows",), (jax.sharding.AxisType.Auto,))
mine = np.arange(8, dtype=np.float32)[jax.process_index() :: jax.process_count()]
x = jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("rows")), mine)


@jax.jit
def step(slope, x):
    return slope - 0.01 * jax.grad(lambda slope: ((slope * x - 2 * x - x % 3) ** 2).mean())(slope)


slope = 0.0
for _ in range(5):
    slope = step(slope, x)
print(f"process {jax.process_index()} of {jax.process_count()} saw {len(mine)} rows: {float(slope)}")
