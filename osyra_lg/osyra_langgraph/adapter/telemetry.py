"""The adapter's OpenTelemetry gauges, where that library is installed."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from osyra_langgraph.adapter.health import Status
from osyra_langgraph.adapter.relay import Relay

_relays: "weakref.WeakSet[Relay]" = weakref.WeakSet()


def publish_metrics(relay: Relay) -> None:
    _relays.add(relay)
    _create_gauges()


@cache
def _create_gauges() -> None:
    try:
        from opentelemetry import metrics
    except ImportError:
        return
    meter = metrics.get_meter("osyra_langgraph")
    meter.create_observable_gauge(
        "adapter_buffer_depth",
        [partial(_observe, lambda status: status.buffer_depth)],
        unit="{claim}",
        description="Claims that OME has not yet acknowledged.",
    )
    meter.create_observable_gauge(
        "adapter_step_overhead_p99_ms",
        [partial(_observe, lambda status: status.step_overhead_p99_ms)],
        unit="ms",
        description="What the adapter adds to a put, over the last thousand.",
    )


def _observe(measure: Callable[[Status], float], _options: Any) -> Iterator[Any]:
    from opentelemetry.metrics import Observation

    for relay in [relay for relay in _relays if not relay.is_closed]:
        attributes = {
            "osyra.workspace_id": relay.config.identity.workspace_id,
            "osyra.deployment_id": relay.config.options.deployment_id,
            "osyra.signer_did": relay.config.identity.signer_did,
        }
        with suppress(OSError):
            yield Observation(measure(relay.status()), attributes)
