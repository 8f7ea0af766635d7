"""`attach --interactive`, on a real terminal."""

import os
import signal
import termios
from contextlib import suppress

import pyte
import pytest

from support.install import wait_for
from support.sessions import PYTHON, Session


class Person:
    def __init__(self, session):
        self.ours, self.theirs = os.openpty()
        os.set_blocking(self.ours, False)
        self.modes, self.seen = termios.tcgetattr(self.theirs), b""
        line = f"setsid --ctty orchestrator agent session attach {session.id} --mode writer -i"
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs)
        self.process = session.project.install.spawn(*line.split(), **streams)

    def screen(self):
        with suppress(BlockingIOError):
            self.seen += os.read(self.ours, 2**16)
        pyte.ByteStream(screen := pyte.Screen(120, 40)).feed(self.seen)
        return "\n".join(line.rstrip() for line in screen.display)

    def sees(self, text):
        wait_for(lambda: text in self.screen())

    def types(self, keys):
        os.write(self.ours, keys.encode())

    def leaves(self):
        code = self.process.wait(30)
        assert termios.tcgetattr(self.theirs) == self.modes
        return code


def test_keys_echo_the_lease_is_kept_and_ctrl_bracket_releases(project):
    session = Session.open(project, PYTHON)
    person = Person(session)
    person.sees(">>>")

    person.types("6 * 8")
    person.sees(">>> 6 * 8")
    person.types("\x7f7\r")
    person.sees(">>> 6 * 7\n42\n>>>")
    person.types("\x03")
    person.sees("KeyboardInterrupt")
    expiry = session.info()["writer_lease_expires_at"]
    wait_for(lambda: session.info()["writer_lease_expires_at"] > expiry)
    person.types("\x1d")

    assert (person.leaves(), session.info()["state"]) == (0, "detached")
    again = Person(session)
    again.sees("42\n")
    again.types("exit(3)\r")
    assert again.leaves() == 0
    again.sees("is closed with exit code 3")


@pytest.mark.parametrize("end", ["signal", "fenced", "closed"])
def test_the_terminal_is_restored_however_it_ends(project, end):
    session = Session.open(project, r"printf '\e[?1049h\e[6nready'; cat")
    session.shows("ready")
    person = Person(session)
    person.sees("ready")

    if end == "signal":
        person.process.send_signal(signal.SIGTERM)
    elif end == "fenced":
        session.attach(session.info()["writer_client_id"])
        person.types("x")
    else:
        session.close()

    outcomes = {"signal": (143, "detached"), "fenced": (1, "active"), "closed": (0, "closed")}
    assert (person.leaves(), session.info()["state"]) == outcomes[end]
    wait_for(lambda: person.screen() and b"\x1b[?1049l" in person.seen)
    assert b"\x1b[6n" not in person.seen
