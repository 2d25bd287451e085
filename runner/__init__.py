"""The client, and the code that it sends to the nodes. The public names are in `rankyard.runner.api`."""
