"""What the broker answers itself."""

from typing import TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation


class ServiceInfo(TypedDict):
    name: str
    instance: str
    host: str
    pid: int
    version: str
    ready: bool


class Presence(TypedDict):
    """The broker's notice that a service or worker came or went."""

    name: str
    instance: str
    present: bool


class ListServices(
    Operation[list[ServiceInfo]], name="service.list", service="broker", access=Access.READ_ONLY
):
    """List the broker and every service and worker that is connected to it."""


class Register(Operation[None], name="broker.register", service="broker", access=Access.SERVICE):
    """Begin to serve under a name."""

    name: str
    instance: str
    host: str
    pid: int
    version: str


class Ping(Operation[float], name="broker.ping", service="broker", access=Access.SERVICE):
    """Prove that the bus works. The reply is the seconds since a client was last connected."""
