"""Says where torchrun put it. It needs no torch, which takes seconds to import."""

import os
import sys

print(f"process {os.environ['RANK']} of {os.environ['WORLD_SIZE']} with {sys.argv[1:]}\n", end="")
