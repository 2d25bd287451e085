"""Runs first in each Python process of a rank, as its sitecustomize, so that it can be asked for its tracebacks.

faulthandler's own signal handler reads other threads while they run, which crashes a busy process. So a thread of ours
waits for the request, and writes the tracebacks while it holds the interpreter's lock. The signal is only for a process
whose C code keeps that lock, in which case no thread can move. By default it is ignored, so it kills nothing.
"""

import _signal  # type: ignore[import-not-found]  # The public modules would add to the start of every process.
import _thread
import os
import sys

REQUESTS, TRACEBACKS = "requests", "tracebacks"
END = b"\0"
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


def _start() -> None:
    if not hasattr(_signal, "valid_signals"):  # Before Python 3.8.
        return
    try:
        _signal.signal(_signal.SIGURG, _signal.SIG_DFL)  # It fails in a subinterpreter, which must have no thread.
    except ValueError:
        return
    os.register_at_fork(after_in_child=_listen)
    _listen()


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
