"""dask-mpi makes rank 0 the scheduler, rank 1 this script and the others workers."""

import os

from dask_mpi import initialize
from distributed import Client

initialize(dashboard=False)
client = Client()
client.wait_for_workers(2)
total = client.submit(sum, client.map(abs, range(-100, 0))).result()
print("total", total, "on nodes", sorted(set(client.run(os.getenv, "RANKYARD_NODE").values())))
