"""The client, and the code that it sends to the nodes. The public names are in `rankyard.runner.api`."""

__version__ = "0.3.0"
