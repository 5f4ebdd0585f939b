"""Tells a fake in another process to misbehave, through a socket in its owner-only folder."""

import socket
import threading
from contextlib import chdir, suppress
from pathlib import Path

from osyra_fake_ome.server import FakeOme
from osyra_langgraph.errors import ConfigurationError

ORDERS = "down, stall=SECONDS, rate-limit=N, lose-replies=N, expire-grant, renew-grant, up"
_SOCKET = "control.sock"


def obey(ome: FakeOme, order: str) -> None:
    match order.strip().split("="):
        case ["up"]:
            ome.faults.clear()
        case ["down"]:
            ome.faults.down = True
        case ["stall", seconds]:
            ome.faults.stall = float(seconds)
        case ["rate-limit", rate]:
            ome.faults.rate_limit = float(rate)
        case ["lose-replies", count]:
            ome.faults.lose_replies = int(count)
        case ["expire-grant"]:
            ome.expire_grant("runtime")
        case ["renew-grant"]:
            ome.renew_grant("runtime")
        case _:
            raise ValueError(order)


def listen(ome: FakeOme) -> None:
    listener = socket.socket(socket.AF_UNIX)
    (ome.data / _SOCKET).unlink(missing_ok=True)
    # A socket's path may have only about 100 bytes, so both ends use a relative one.
    with chdir(ome.data):
        listener.bind(_SOCKET)
    (ome.data / _SOCKET).chmod(0o600)
    listener.listen()
    threading.Thread(target=_serve, args=(ome, listener), daemon=True).start()


def tell(data: Path, order: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(5)
        try:
            with chdir(data):
                connection.connect(_SOCKET)
            connection.sendall(order.encode())
            reply = connection.recv(2)
        except OSError:
            raise ConfigurationError(f"No fake OME is running in {data}.") from None
    if reply != b"ok":
        raise ConfigurationError(f"Unknown order {order!r}; use one of: {ORDERS}.")


def _serve(ome: FakeOme, listener: socket.socket) -> None:
    while True:
        connection, _ = listener.accept()
        with connection, suppress(ValueError, OSError):
            connection.settimeout(5)
            obey(ome, connection.recv(100).decode())
            connection.sendall(b"ok")
