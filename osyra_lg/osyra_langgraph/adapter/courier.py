"""Delivers batches to OME, several claims at a time."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from osyra_langgraph.adapter.health import Health
from osyra_langgraph.adapter.outbox import Batch, Outbox, Rejection
from osyra_langgraph.errors import OmeError, RejectedError
from osyra_langgraph.ome.client import OmeClient
from osyra_langgraph.ome.model import Claim, Entry, encode_ordered

_MAX_CALLS_AT_ONCE = 64


class Courier:
    def __init__(self, client: OmeClient, outbox: Outbox, health: Health) -> None:
        self._client = client
        self._outbox = outbox
        self._health = health
        # Drops to one after a failure, and doubles with each success.
        self._window = 8
        # Progress within the batches at the head of the outbox, kept across failures.
        self._head: int | None = None
        self._answered: set[tuple[str, str]] = set()
        self._rejections: list[Rejection] = []

    def deliver_some(self) -> bool:
        """False if there was nothing. Batches leave the outbox only once OME has answered."""
        batches = self._outbox.peek(4 * self._window)
        if not batches:
            return False
        if batches[0].id != self._head:
            self._head, self._answered, self._rejections = batches[0].id, set(), []
        self._send_claims(batches)
        # Records follow their claims, so that a reader never finds a record ahead of them.
        self._send_records([(batch.id, record) for batch in batches for record in batch.records])
        self._outbox.acknowledge(batches[-1].id, self._rejections)
        return True

    def _send_claims(self, batches: Sequence[Batch]) -> None:
        # Of claims with one identity OME keeps the first, so a later one must not overtake it.
        unsent: dict[tuple[str, str], tuple[int, Claim]] = {}
        for batch in batches:
            for claim in batch.claims:
                if (identity := (claim["tag"], claim["key"])) not in self._answered:
                    unsent.setdefault(identity, (batch.id, claim))
        queue = list(unsent.values())
        while queue:
            # Concurrent calls need a new thread, which an exiting Python may no longer start.
            count = self._window if threading.main_thread().is_alive() else 1
            self._send_at_once(queue[:count])
            del queue[:count]

    def _send_at_once(self, claims: list[tuple[int, Claim]]) -> None:
        window, self._window = self._window, 1
        answers = self._start([encode_ordered(claim) for _, claim in claims])
        failure: OmeError | None = None
        # Waiting for the last one first wakes this thread once, and not for each.
        for (batch, claim), wait_for_answer in zip(claims[::-1], answers[::-1], strict=True):
            try:
                wait_for_answer()
                self._health.delivered += 1
            except RejectedError as error:
                self._set_aside(batch, claim, error)
            except OmeError as error:
                failure = error
                continue
            self._answered.add((claim["tag"], claim["key"]))
        if failure:
            raise failure
        self._window = min(2 * window, _MAX_CALLS_AT_ONCE)

    def _start(self, claims: list[bytes]) -> list[Callable[[], object]]:
        if len(claims) > 1:
            with suppress(RejectedError):  # One of them is too large, and is refused in its turn.
                return [call.result for call in self._client.start_claims(claims)]
        # A blocking call is cheaper, and needs no thread.
        return [partial(self._client.create_claim, claim) for claim in claims]

    def _send_records(self, records: Sequence[tuple[int, Entry]]) -> None:
        try:
            if records:
                self._client.put_records([encode_ordered(record) for _, record in records])
        except RejectedError as error:
            if len(records) == 1:
                self._set_aside(*records[0], error)
            else:
                self._send_records(records[: len(records) // 2])
                self._send_records(records[len(records) // 2 :])

    def _set_aside(self, batch: int, entry: Entry, error: RejectedError) -> None:
        self._rejections.append(Rejection(batch, entry, str(error)))
        self._health.trouble(
            "An entry of %r is set aside until `retry_rejected()`. %s",
            entry["tag"],
            error,
        )
