import os
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from osyra_langgraph.errors import RejectedError, UnavailableError
from osyra_langgraph.ome.client import OmeClient


def open_connections():
    for path in filter(Path.is_socket, Path("/proc/self/fd").iterdir()):
        with suppress(OSError), socket.socket(fileno=os.dup(int(path.name))) as connection:
            yield connection, connection.getpeername()


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="needs Linux")
def test_a_connection_that_goes_silent_is_given_up_within_seconds(ome, client):
    client.root()
    limits_ms = [
        connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT)
        for connection, peer in open_connections()
        if peer[1:2] == (ome.port,)
    ]
    assert limits_ms == [20_000]


def test_a_large_request_gets_time_for_its_size(ome):
    runtime = ome.client("runtime")
    ome.faults.stall = 0.5
    with OmeClient(runtime.endpoint, runtime.identity, timeout=0.05) as hasty:
        with pytest.raises(UnavailableError, match="DEADLINE_EXCEEDED"):
            hasty.create_claim(b"x")
        with pytest.raises(RejectedError, match="DAG-CBOR"):
            hasty.create_claim(b"\xff" * 2_000_000)
