"""Starts TensorBoards for a forwarder in another container, which shares one folder with it.

That container has the limits and the lack of privilege that TensorBoard should have.
Usage: python -m forwarder.web.tensorboard.helper FOLDER
"""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

SOCKET_NAME = "helper.sock"
_KEPT_VARIABLES = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH")


def spawn(link: socket.socket) -> "subprocess.Popen[bytes]":
    """Runs `serve` on a socket, with none of the credentials in our environment."""
    return subprocess.Popen(
        [sys.executable, "-m", "forwarder.web.tensorboard.serve"],
        stdin=link.fileno(),
        stdout=link.fileno(),
        stderr=subprocess.DEVNULL,
        cwd=Path(__file__).parents[3],
        env={name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
        | {"OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,
    )


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("Error: give the folder that trials.tensorboard.helper_dir names")
    path = Path(sys.argv[1], SOCKET_NAME)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps them
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            path.unlink(missing_ok=True)
            listener.bind(str(path))
            path.chmod(0o666)  # the forwarder is another user
        except OSError as error:
            sys.exit(f"Error: cannot listen at {path} ({error}); mount a writable emptyDir there")
        listener.listen()
        while True:
            with listener.accept()[0] as link:
                spawn(link)


if __name__ == "__main__":
    main()
