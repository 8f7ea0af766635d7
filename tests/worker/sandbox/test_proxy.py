import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from shlex import quote
from threading import Thread

import pytest

from support.install import events, resource
from support.resources import problems
from support.sandboxes import PROBE, READ_ONLY, caged, denial, printed

SIZE = 3 * 2**20


@pytest.fixture
def port(tmp_path):
    (tmp_path / "file").write_bytes(b"x" * SIZE)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port
        server.shutdown()


def python(text):
    return f"{sys.executable} -c {quote(text)}"


def fetch(url):
    return python(f"import urllib.request as r; print(len(r.urlopen('{url}').read()))")


def allowing(*hosts):
    return {"network_mode": "allowlist", "network_allowlist": hosts, **READ_ONLY}


def test_the_network_is_the_host_s_unless_it_is_denied(project, port):
    command = f"{PROBE} tcp-connect --host 127.0.0.1 --port {port}"
    assert printed(project.run(caged(project, command))) == [f"Connected to 127.0.0.1:{port}"]

    details = project.run(caged(project, command, network_mode="deny"))

    assert denial(details) == ("sandbox_network_blocked", "network_blocked")
    assert events(details, "sandbox_network_blocked")[0]["network_target"] == f"127.0.0.1:{port}"


def test_a_listed_host_is_reached_plainly_and_through_a_tunnel(project, port):
    tunnel = python(
        "import http.client as h; c = h.HTTPConnection('127.0.0.1', 3128);"
        f"c.set_tunnel('127.0.0.1', {port}); c.request('GET', '/file');"
        "print(len(c.getresponse().read()))"
    )
    command = f"{fetch(f'http://LocalHost:{port}/file')}; {tunnel}; yes | head -1; echo $LC_CTYPE"
    details = project.run(caged(project, command, **allowing("localhost", f"127.0.0.1:{port}")))

    assert (printed(details), details["stderr"]) == ([str(SIZE), str(SIZE), "y", ""], b"")


@pytest.mark.parametrize("how", ["probe", "client"])
def test_another_port_is_refused_by_name(project, port, how):
    probe = f"{PROBE} tcp-connect --host 127.0.0.1 --port {port}"
    command = probe if how == "probe" else fetch(f"http://127.0.0.1:{port}/file")
    details = project.run(caged(project, command, **allowing("127.0.0.1:1")))

    assert denial(details) == ("sandbox_network_blocked", "network_allowlist_blocked")
    assert events(details, "sandbox_network_blocked")[0]["network_target"] == f"127.0.0.1:{port}"


def test_there_is_no_way_round_the_proxy(project, port):
    command = python(f"import socket; socket.create_connection(('127.0.0.1', {port}))")
    details = project.run(caged(project, command, **allowing("127.0.0.1")))

    assert denial(details) == ("sandbox_network_blocked", "network_blocked")


def test_nonsense_gets_an_answer(project):
    ask = "exec 3<>/dev/tcp/127.0.0.1/3128; printf '%s\\r\\n\\r\\n' \"$each\" >&3; head -c 12 <&3"
    command = f"for each in nonsense 'CONNECT a:b c' 'GET / HTTP/1.1'; do {ask}; echo; done"

    assert printed(project.run(caged(project, command, **allowing("a")))) == ["HTTP/1.1 400"] * 3


@pytest.mark.parametrize(
    "fields", [allowing("a:65536"), allowing("[1:2]"), {"network_allowlist": ["a"]}]
)
def test_an_allowlist_that_cannot_work_is_refused(project, fields):
    [(code, _)] = problems(project, resource("ExecutionProfile", "a", mode="sandbox", **fields))

    assert code == "invalid_value"


def test_with_no_network_no_name_resolves(project):
    probe = f"{PROBE} dns-resolve --host nowhere.invalid --port 443"

    details = project.run(caged(project, probe, network_mode="deny"))

    assert denial(details) == ("sandbox_network_blocked", "network_blocked")
