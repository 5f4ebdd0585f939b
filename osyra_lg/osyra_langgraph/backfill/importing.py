"""Imports a bundle, waiting out brief trouble. An import is safe to repeat."""

import time

from osyra_langgraph.errors import RejectedError, UnavailableError
from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.client import OmeClient

_PATIENCE_WHEN_DOWN = 8.0
_PATIENCE_WHEN_LIMITED = 120.0


def import_patiently(client: OmeClient, data: bytes) -> pb.Tally:
    tally = _import(client, data)
    if tally.conflicts:
        raise RejectedError(
            f"Its claims were imported, but OME keeps earlier records of {tally.conflicts:,} "
            "checkpoints with other messages, probably made with another messages key or reducer. "
            "Roll back this thread's tag with `osyra ome tombstone-by-query`, then run again."
        )
    return tally


def _import(client: OmeClient, data: bytes) -> pb.Tally:
    started, pause = time.monotonic(), 0.1
    while True:
        try:
            return client.import_bundle(data)
        except UnavailableError as error:
            patience = _PATIENCE_WHEN_LIMITED if error.retry_after else _PATIENCE_WHEN_DOWN
            wait = error.retry_after or pause
            if time.monotonic() + wait - started > patience:
                raise
            time.sleep(wait)
            pause = min(2 * pause, 1.0)
