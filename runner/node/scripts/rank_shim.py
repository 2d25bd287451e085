"""What mpirun starts for each rank: `rank_shim.py RANKS_PER_NODE SOCKET...`, with one socket for each node.

Left to itself, mpirun would send all output to the main node, and kill every rank within a second of one's exit.
The shim gives the rank's output, pid and exit code to its own supervisor, and exits only when that lets it.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading


def main(ranks_per_node: str, *sockets: str) -> None:
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    supervisor = socket.socket(socket.AF_UNIX)
    supervisor.connect(sockets[rank // int(ranks_per_node)])
    output, writing = os.pipe()
    socket.send_fds(supervisor, [str(rank).encode()], [output])
    os.close(output)
    if not (reply := supervisor.makefile("rb").readline()):
        return  # The attempt is already being stopped.
    program = json.loads(reply)

    def report(number: int) -> None:
        with contextlib.suppress(OSError):
            supervisor.sendall(b"%d\n" % number)

    def give_up(reason: str) -> None:
        os.write(writing, f"{reason}\n".encode())
        os.close(writing)
        report(0)  # In place of a pid.
        report(127)
        supervisor.recv(1)

    if "error" in program:
        return give_up(program["error"])
    environment = os.environ | program["environment"]
    try:
        process = subprocess.Popen(
            program["command"],
            cwd=program["folder"],
            env={name: value for name, value in environment.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=writing,
            stderr=writing,
            start_new_session=True,
        )
    except OSError as error:
        name = program["command"][0]
        advice = f"For a Python script, write: python3 {name}" if name.endswith(".py") else "Check the job's command."
        path = os.path.join(program["folder"], name)
        if isinstance(error, FileNotFoundError) and "/" in name and os.path.isfile(path):
            with open(path, "rb") as script:  # What is missing is the interpreter that its first line names.
                first = script.readline(200).decode(errors="replace").removesuffix("\n")
            return give_up(f"Cannot run {name}, which starts with {first!r}: {error.strerror}.")
        return give_up(f"Cannot run {name}: {error.strerror}. {advice}")
    os.close(writing)
    report(process.pid)
    threading.Thread(target=lambda: report(process.wait()), daemon=True).start()
    with contextlib.suppress(OSError):
        supervisor.recv(1)
    # The supervisor has released us or has died. Either way nothing of the rank may stay.
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
