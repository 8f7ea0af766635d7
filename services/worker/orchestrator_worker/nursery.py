"""The process that slots are forked from. They share its memory, and need no time to start.

The worker itself cannot be forked, since it has threads and sockets. It sends the socket of a new
slot, and gets back the slot's process id. The slot is left for the worker to adopt.
"""

import gc
import os
import socket
import sys
from typing import NoReturn

from orchestrator_worker import processes
from orchestrator_worker.slot import Slot


def serve(worker: socket.socket) -> None:
    while sockets := socket.recv_fds(worker, 1, 1)[1]:
        ours, theirs = os.pipe()
        if (parent := os.fork()) == 0:
            worker.close()
            os.close(ours)
            _leave_a_slot(sockets[0], theirs)
        os.close(sockets[0])
        os.close(theirs)
        os.waitpid(parent, 0)
        worker.sendall(os.read(ours, 4) or bytes(4))
        os.close(ours)


def _leave_a_slot(its_socket: int, pid_pipe: int) -> NoReturn:
    if os.fork():
        os._exit(0)
    os.setsid()
    os.write(pid_pipe, os.getpid().to_bytes(4))
    os.close(pid_pipe)
    os.set_inheritable(its_socket, False)
    processes.adopt_orphans()
    Slot(its_socket).serve()


if __name__ == "__main__":
    for inherited in sys.argv[1:]:  # The worker's socket, and a lock that says we are alive.
        os.set_inheritable(int(inherited), False)
    gc.freeze()  # A collection would write to every shared page.
    serve(socket.socket(fileno=int(sys.argv[1])))
