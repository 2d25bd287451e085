"""Runs first in each Python process of a rank, as its sitecustomize. It tells the supervisor what only it can see.

Tracebacks: faulthandler's own signal handler reads other threads while they run, which crashes a busy process. So a
thread of ours waits for the request, and writes them while it holds the interpreter's lock. The signal is only for a
process whose C code keeps that lock, in which case no thread can move. By default it is ignored, so it kills nothing.

The rest is said by marks, which are files in this one's folder.
"""

import _signal  # type: ignore[import-not-found]  # The public modules would add to the start of every process.
import _thread
import atexit
import os
import sys
import time

REQUESTS, TRACEBACKS = "requests", "tracebacks"
END = b"\0"
RETURNED = "returned"  # The rank's own process chose its exit code: no uncaught exception ended it.
# The process trains: in no process group, as rank 0 of one, or with others. The mark holds for how many seconds.
SOLO, LEADS, FOLLOWS = "solo", "leads", "follows"
_OWN_NETWORKS = ("mpi4py.MPI", "horovod")  # With these, a program needs no torch.distributed to join the others.
_FOLDER = os.path.dirname(__file__)


def _open_unnamed(name: str, *, is_pipe: bool) -> int:
    """The supervisor finds it in /proc, and it goes with the process."""
    path = os.path.join(_FOLDER, f"{name}-{os.getpid()}")
    if is_pipe:
        os.mkfifo(path, 0o600)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    os.unlink(path)
    return descriptor


def _listen() -> None:
    """Whatever goes wrong here must not trouble the program, which then has no tracebacks to give."""
    try:
        import faulthandler

        requests, tracebacks = _open_unnamed(REQUESTS, is_pipe=True), _open_unnamed(TRACEBACKS, is_pipe=False)
        read, write = os.read, os.write  # eventlet replaces these.
        started = _thread.allocate_lock()

        def answer() -> None:
            started.release()
            try:
                while read(requests, 64):
                    faulthandler.dump_traceback(tracebacks)
                    write(tracebacks, END)
            except OSError:
                return

        started.acquire()
        # The thread inherits this mask, and so takes no signal that is meant for the program.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            _thread.start_new_thread(answer, ())
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
        started.acquire()  # A thread that is still starting when a short program ends can crash it.
        faulthandler.register(_signal.SIGURG, tracebacks)
    except Exception:
        return


def _mark(name: str, text: "str | None") -> None:
    """With None, it is removed."""
    path = os.path.join(_FOLDER, f"{name}-{os.getpid()}")
    try:
        if text is None:
            os.unlink(path)
        else:
            with open(path, "w") as file:
                file.write(text)
    except OSError:
        return


def _at_exit() -> None:
    if not hasattr(sys, "last_value"):
        if os.getsid(0) == os.getpid():
            _mark(RETURNED, "")
    elif "mpi4py.MPI" in sys.modules:  # MPI_Finalize would now wait for the other ranks, which wait for this one.
        try:
            sys.stdout.flush()
        finally:
            os._exit(1)


def _ignores_its_group() -> bool:
    """accelerate may join a process group after it has decided that it is alone, and then never uses it."""
    state = getattr(getattr(sys.modules.get("accelerate.state"), "PartialState", None), "_shared_state", {})
    count_collectives = getattr(sys.modules["torch"].distributed.group.WORLD, "_get_sequence_number_for_group", None)
    try:
        return bool(state.get("num_processes") == 1 and count_collectives and count_collectives() == 0)
    except RuntimeError:  # Its backend does not count them.
        return False


class _StepWatcher:
    """An import hook that finds nothing. Once torch loads its optimizers, it has each of their steps noted."""

    def __init__(self) -> None:
        self._since = self._marked = 0.0
        self._role = ""

    def find_spec(self, name: str, *_: object) -> None:
        base = sys.modules.get("torch.optim.optimizer") if name == "torch.optim.sgd" else None
        register = getattr(base, "register_optimizer_step_post_hook", None)
        if register:
            register(self._after_step)

    def _after_step(self, *_: object) -> None:
        torch = sys.modules["torch"]
        if self._role == FOLLOWS or getattr(getattr(torch, "compiler", None), "is_compiling", bool)():
            return
        role, now = self._role or SOLO, time.monotonic()
        if any(name in sys.modules for name in _OWN_NETWORKS):
            role = FOLLOWS
        elif torch.distributed.is_available() and torch.distributed.is_initialized() and not _ignores_its_group():
            role = FOLLOWS if torch.distributed.get_rank() else LEADS
        if role != self._role:
            _mark(SOLO, None)
            self._role, self._since, self._marked = role, now, 0.0
        if now > self._marked + 1:
            self._marked = now
            _mark(role, str(now - self._since))


def _start() -> None:
    if not hasattr(_signal, "valid_signals"):  # Before Python 3.8.
        return
    try:
        _signal.signal(_signal.SIGURG, _signal.SIG_DFL)  # It fails in a subinterpreter, which must have no thread.
    except ValueError:
        return
    os.register_at_fork(after_in_child=_listen)
    _listen()
    atexit.register(_at_exit)  # The first to be registered is the last to run.
    if os.environ.get("RANKYARD_NODES", "1") != "1":
        sys.meta_path.insert(0, _StepWatcher())


def _hand_over() -> None:
    """Leave the search path, and run the sitecustomize that this one has hidden."""
    sys.path[:] = [folder for folder in sys.path if folder != _FOLDER]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _start()
    _hand_over()
