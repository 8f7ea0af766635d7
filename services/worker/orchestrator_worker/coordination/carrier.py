"""What an agent program starts as its MCP server: `carrier.py SOCKET TOKEN_VARIABLE FAREWELL`.

It connects to the worker and becomes two `cat`, one for each direction. A hundred interpreters
that stayed would take hundreds of megabytes. Under `python -I -S` it has nothing of ours.
"""

import _socket  # Without the imports of `socket`, which take as long as all the rest.
import os
import sys


def main(path: str, token_variable: str, farewell: str) -> None:
    os.chdir(os.path.dirname(path))  # The whole path may be too long for a socket's.
    worker = _socket.socket(_socket.AF_UNIX)
    worker.connect(os.path.basename(path))
    worker.sendall(os.environ[token_variable].encode() + b"\n")
    if os.fork():
        os.dup2(worker.fileno(), 0)
        os.execv("/bin/cat", ["cat", "-u"])
    os.dup2(worker.fileno(), 1)
    # The other one keeps the socket open, so the end of the input has to be spelled out.
    os.execv("/bin/cat", ["cat", "-u", "-", farewell])


if __name__ == "__main__":
    main(*sys.argv[1:])
