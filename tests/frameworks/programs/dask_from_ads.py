"""A Dask client as Oracle ADS expects one: it runs once, and finds a cluster waiting."""

import os
from pathlib import Path

from distributed import Client

client = Client(f"{os.environ['SCHEDULER_IP']}:8786")
total = client.submit(sum, client.map(abs, range(-100, 0))).result()
nodes = sorted(client.run(os.getenv, "RANKYARD_NODE").values())
Path(os.environ["OCI__SYNC_DIR"], "result.txt").write_text(f"{total} on nodes {nodes}")
