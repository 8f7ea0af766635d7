"""Talking to the broker without our client, as another program might."""

import msgpack
import zmq

from orchestrator_bus import envelope, sockets


def exchange(path, *frames):
    """Send raw frames, and return the kind and body of the answer."""
    with sockets.open_socket(zmq.DEALER) as dealer:
        dealer.connect(sockets.endpoint(path))
        dealer.send_multipart(frames)
        assert dealer.poll(20_000)
        head, body = dealer.recv_multipart()
    return envelope.unpack(head)["kind"], envelope.unpack(body)


def head(op, **fields):
    return msgpack.packb({"v": 1, "kind": "request", "tag": 1, "op": op, **fields})
