"""What mpirun runs in place of ssh: `ssh_stand_in.py SOCKET HOST COMMAND...`.

The main node's supervisor passes the command on, over the connection by which that host joined.
"""

import json
import socket
import sys


def main(path: str, host: str, *command: str) -> None:
    supervisor = socket.socket(socket.AF_UNIX)
    supervisor.connect(path)
    supervisor.sendall(json.dumps({"host": host, "command": " ".join(command)}).encode() + b"\n")
    supervisor.recv(1)  # mpirun takes the agent's exit for its daemon's.


if __name__ == "__main__":
    main(*sys.argv[1:])
