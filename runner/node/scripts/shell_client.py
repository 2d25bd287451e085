"""What `rankyard shell` runs on a node: `shell_client.py SOCKET REQUEST`. It starts a command in a rank's surroundings.

The request is JSON in base64, which passes through any shell and through ECS Exec unchanged.
"""

import base64
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys

_NO_SHELL_EXIT_CODE, _CANNOT_RUN_EXIT_CODE = 255, 127
_STORING_SECONDS = 30


def _usual_shell(environment: dict[str, str]) -> str:
    found = (shutil.which(name, path=environment.get("PATH")) for name in (environment.get("SHELL", "bash"), "bash"))
    return next(filter(None, found), "/bin/sh")


def main(path: str, encoded: str) -> int:
    request = json.loads(base64.urlsafe_b64decode(encoded))
    supervisor = socket.socket(socket.AF_UNIX)
    try:
        supervisor.settimeout(_STORING_SECONDS)
        supervisor.connect(path)
        given = json.loads(supervisor.makefile("rb").readline())
        os.chdir(given["folder"])
    except (OSError, ValueError):
        print("error: The node does not answer. Its attempt may have ended. See: rankyard status", file=sys.stderr)
        return _NO_SHELL_EXIT_CODE
    if given["note"]:
        print(f"note: {given['note']}", file=sys.stderr, flush=True)
    environment = given["environment"] | request["environment"] | {"PWD": given["folder"]}
    command = request["command"] or [_usual_shell(environment)]
    try:
        if not request["session"]:
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that.
                signal.signal(number, signal.SIG_DFL)
            os.execvpe(command[0], command, environment)
        for number in (signal.SIGINT, signal.SIGQUIT):  # They are the command's.
            signal.signal(number, lambda *_: None)
        code = subprocess.call(command, env=environment)
    except OSError as error:
        print(f"error: Cannot run {command[0]!r} on the node: {error.strerror}.", file=sys.stderr)
        code = _CANNOT_RUN_EXIT_CODE
    code = 128 - code if code < 0 else code
    if request["session"]:
        with contextlib.suppress(OSError):
            supervisor.sendall(json.dumps({"session": request["session"], "code": code}).encode() + b"\n")
            supervisor.recv(1)  # It hangs up once the code is stored.
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
