"""Open MPI's own processes: mpirun on the main node, and a daemon on each of the others."""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from pathlib import Path

from ...contract.run.failures import LAST_LINES, Failure, FailureKind
from ...contract.system.openmpi import find_mpirun
from ...contract.system.threads import in_background
from ..cluster.interfaces import outward_interface
from ..cluster.link import listen_at
from ..logs.log import Log
from ..scripts import rank_shim, ssh_stand_in
from .ranks import signal_group

_HOST_PREFIX = "rankyard-node-"  # Made-up names: only our agent ever reads them.
_LOST_RACE = "plm:ssh: Warning: setpgid"  # Its child made the same call first, which is as good.
_NO_FREE_SLOT = re.compile(r"are already filled|not enough slots")
_NO_SPAWNING = (
    "The program asked MPI for more processes, as MPI_Comm_spawn does, but a job has only the ranks that it starts "
    "with. Ask for them all with nodes and ranks_per_node. For mpi4py.futures, run python3 -m mpi4py.futures PROGRAM."
)


class Mpi:
    def __init__(self, private: Path, log: Log, report: Callable[..., None]) -> None:
        self._private, self._log, self._report = private, log, report
        self._mpirun, self._version = find_mpirun()
        self._process: subprocess.Popen[bytes] | None = None
        self._renames_daemons = False
        self.quiet = False  # Once the ranks are being stopped, Open MPI's complaints about that are noise.

    @property
    def pids(self) -> list[int]:
        return [self._process.pid] if self._process else []

    def rank_variables(self, nodes_here: int, main_address: str, port: int) -> dict[str, str]:
        """Open MPI's settings for each rank. `port` is a free one on the main node."""
        variables = {}
        if self._version >= 5:
            # JAX finds its peers by this variable of Open MPI 4's. From the number it makes a port, 61440 or above.
            variables["OMPI_MCA_orte_hnp_uri"] = f"{(port % 4096) << 12}.0;tcp://{main_address}:1"
        if nodes_here == 1:
            return variables
        # Open MPI names shared memory by host and local rank, so nodes on one machine would collide.
        users = ("btl_sm" if self._version >= 5 else "btl_vader", "osc_sm", "osc_rdma")
        return variables | {f"OMPI_MCA_{user}_backing_directory": str(self._private) for user in users}

    def start_mpirun(self, sockets: list[str], ranks_per_node: int, interface: str | None) -> None:
        """`interface` leads to the other nodes, and is None when all of them are on this machine."""
        size, on_one_machine = len(sockets) * ranks_per_node, interface is None
        # Open MPI 5 starts no daemon over loopback alone. With no network, all ranks are one host's.
        interface = interface or outward_interface()
        hosts, settings = [f"localhost slots={size}"], {}
        shim = [sys.executable, "-IS", rank_shim.__file__, str(ranks_per_node), *sockets]
        if len(sockets) > 1 and interface:
            names = ["localhost", *(f"{_HOST_PREFIX}{node}" for node in range(1, len(sockets)))]
            hosts = [f"{name} slots={ranks_per_node}" for name in names]
            settings = self._daemon_settings(interface, len(sockets))
            # Ranks learn who their neighbours are by host name. Where nodes share one, some are told of another
            # node's, so they disagree on who is local, and their collectives deadlock or crash.
            if on_one_machine and self._version >= 5:
                # Its daemons cannot be renamed. Under a name that no host has, a rank has no neighbours, and uses TCP.
                shim = ["env", "PMIX_HOSTNAME=rankyard-rank", *shim]
            self._renames_daemons = on_one_machine and self._version < 5
        hostfile = self._private / "hosts"
        hostfile.write_text("\n".join(hosts) + "\n")
        flag = "--prtemca" if self._version >= 5 else "--mca"
        command = [self._mpirun, "--allow-run-as-root", "--bind-to", "none", "--map-by", "slot"]
        command += ["--hostfile", str(hostfile), "-n", str(size)]
        command += [word for setting in settings.items() for word in (flag, *setting)]
        self._start("mpirun", [*command, *shim])

    def _daemon_settings(self, interface: str, nodes: int) -> dict[str, str]:
        # A script, because Open MPI splits the agent's command at spaces, also within a path.
        agent, path = self._private / "agent", self._private / "agent.sock"
        agent.write_text(f'exec {shlex.join([sys.executable, "-IS", ssh_stand_in.__file__, str(path)])} "$@"\n')
        listen_at(path, self._serve_agent, self._log)
        # Each agent lasts as long as its daemon, and by default only 128 may run at once.
        if self._version >= 5:
            return {
                "plm_ssh_agent": f"/bin/sh {agent}",
                "plm_ssh_no_tree_spawn": "1",
                "plm_ssh_num_concurrent": str(nodes),
                "prte_leave_session_attached": "1",
                "prte_if_include": interface,
            }
        return {
            "plm_rsh_agent": f"/bin/sh {agent}",
            "plm_rsh_no_tree_spawn": "1",
            "plm_rsh_num_concurrent": str(nodes),
            "orte_leave_session_attached": "1",
            "oob_tcp_if_include": interface,
            "if_base_do_not_resolve": "1",
        }

    def _serve_agent(self, agent: socket.socket) -> None:
        request = json.loads(agent.makefile("rb").readline())
        host, command = request["host"], request["command"]
        if self._renames_daemons:
            command = f"export PMIX_HOSTNAME={host}; {command}"
        self._report("daemon_wanted", target=int(host.removeprefix(_HOST_PREFIX)), command=command)
        agent.recv(1)

    def start_daemon(self, command: str) -> None:
        # Open MPI writes its own folder into this shell command unquoted, so it gets a name that needs no quotes.
        folder = str(Path(self._mpirun).resolve().parents[1])
        if shlex.quote(folder) != folder:
            (alias := self._private / "openmpi").symlink_to(folder)
            command = command.replace(folder, str(alias))
        self._start("Open MPI's daemon", ["/bin/sh", "-c", command])

    def _start(self, name: str, command: list[str]) -> None:
        # Its own TMPDIR keeps this node's session files apart from those of other nodes on the machine.
        path = os.pathsep.join([os.path.dirname(self._mpirun), os.environ.get("PATH", "")])
        environment = os.environ | {"TMPDIR": str(self._private), "PATH": path, "SHELL": "/bin/sh"}
        self._process = subprocess.Popen(
            command,
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        in_background(self._watch, name, self._process)

    def _watch(self, name: str, process: subprocess.Popen[bytes]) -> None:
        last_lines: deque[str] = deque(maxlen=LAST_LINES)

        def copy_output(pipe: int) -> None:
            for lines in self._log.lines_from(pipe):
                last_lines.extend(lines)
                if not self.quiet:
                    self._log.write("mpirun", [line for line in lines if _LOST_RACE not in line])
                # The rank that asked gets an error, but may then wait for ever in MPI_Finalize.
                if any(map(_NO_FREE_SLOT.search, lines)):
                    self._report("failed", failure=vars(Failure(FailureKind.PROGRAM, _NO_SPAWNING)))

        assert process.stdout
        output = in_background(copy_output, process.stdout.fileno())
        code = process.wait()
        output.join(1)
        if code:
            self._report("mpi_failed", name=name, code=code, lines=list(last_lines))

    def end(self) -> None:
        """Kill mpirun or the daemon after a moment's grace, with its process group, as it may be a shell wrapper."""
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            signal_group(self._process.pid, signal.SIGKILL)
