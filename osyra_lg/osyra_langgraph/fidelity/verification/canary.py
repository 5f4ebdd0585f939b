"""Runtime fidelity: steps of a small graph must reach OME through the real adapter in time."""

import os
import shlex
import tempfile
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage

from osyra_langgraph.errors import ConfigurationError, UnavailableError
from osyra_langgraph.fidelity import oracle
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.ome.client import OmeClient
from osyra_langgraph.ome.settings import Environment

LIMIT_SECONDS = 5.0
CRITERION = "Every canary step is in OME within five seconds."
THREAD_PREFIX = "osyra-canary-"
_POLL_SECONDS = 0.01
# A step that is slower than this stays under watch while the next one runs.
_TURN_SECONDS = 0.25
_ENDPOINT_VARIABLES = ("OSYRA_OME_ENDPOINT", "OSYRA_REGION")
_SIGNER_VARIABLES = ("OSYRA_SIGNER_DID", "OSYRA_SIGNER_KEY")


@dataclass
class Canary:
    thread_id: str
    # For each step, the seconds from its end until OME listed it; None if it never did.
    latencies: list[float | None] = field(default_factory=list)
    last_error: str = ""

    @property
    def on_time(self) -> int:
        return sum(each is not None and each <= LIMIT_SECONDS for each in self.latencies)

    @property
    def passed(self) -> bool:
        return 0 < self.on_time == len(self.latencies)

    @property
    def summary(self) -> str:
        text = f"{self.on_time:,} of {len(self.latencies):,} steps were in OME within five seconds"
        seen = [each for each in self.latencies if each is not None]
        slowest = f"; the slowest took {max(seen) * 1000:,.0f} ms" if self.passed else ""
        return f"{text}{slowest}.{'' if self.passed else f' {self.last_error}'}".strip()


def canary_graph(saver: Any) -> Any:
    from langgraph.graph import START, MessagesState, StateGraph

    def answer(state: Any) -> Any:
        return {"messages": [AIMessage("Canary answer.", id=f"{state['messages'][-1].id}-answer")]}

    builder: Any = StateGraph(MessagesState)
    builder.add_node("answer", answer)
    builder.add_edge(START, "answer")
    return builder.compile(checkpointer=saver)


def watch_steps(
    invoke: Callable[[Any, Any], Any], client: OmeClient, tag: str, thread_id: str, steps: int
) -> Canary:
    """`invoke` runs a `canary_graph` on a wrapped saver. Nothing is flushed: no agent would."""
    watch = _Watch(client, tag, Canary(thread_id, [None] * steps))
    for step in range(steps):
        question = HumanMessage(f"Canary step {step + 1}.", id=f"canary-{step + 1}")
        state = invoke({"messages": [question]}, {"configurable": {"thread_id": thread_id}})
        watch.await_step(step, state["messages"][-2:])
        watch.poll(_TURN_SECONDS)
    watch.poll(LIMIT_SECONDS)
    return watch.canary


def run_canary(client: OmeClient, env: Environment, options: MappingOptions, steps: int) -> Canary:
    """On a saver and a buffer of its own, so that it touches no store and no agent's backlog."""
    from langgraph.checkpoint.memory import MemorySaver

    from osyra_langgraph.adapter.saver import OsyraCheckpointSaver

    thread_id = f"{THREAD_PREFIX}{uuid.uuid4().hex[:12]}"
    with tempfile.TemporaryDirectory(prefix=THREAD_PREFIX) as folder:
        saver = OsyraCheckpointSaver(
            inner=MemorySaver(),
            deployment_id=options.deployment_id,
            tag_format=options.tag_format,
            buffer_dir=folder,
            env=env,
        )
        try:
            invoke = canary_graph(saver).invoke
            canary = watch_steps(invoke, client, options.tag(thread_id), thread_id, steps)
            canary.last_error = saver.status().last_error or canary.last_error
        finally:
            saver.close(timeout=1)
    return canary


def canary_environment(path: Path, workspace_id: str) -> dict[str, str]:
    """The file's `NAME=value` lines. All but the signer may come from our own environment."""
    try:
        text = path.expanduser().read_text(encoding="utf-8-sig")
        words = shlex.split(text, comments=True)
    except OSError as error:
        raise ConfigurationError(f"Cannot read --canary-env {path}: {error.strerror}.") from None
    except ValueError:
        raise ConfigurationError(f"--canary-env {path} is not a file of NAME=value.") from None
    pairs = (word.partition("=") for word in words)
    given = {name: os.path.expandvars(value) for name, _, value in pairs if value}
    if absent := [name for name in _SIGNER_VARIABLES if name not in given]:
        raise ConfigurationError(f"--canary-env {path} does not set {' or '.join(absent)}.")
    if given.setdefault("OSYRA_WORKSPACE_ID", workspace_id) != workspace_id:
        raise ConfigurationError(f"--canary-env {path} is not for workspace {workspace_id}.")
    replaced = _ENDPOINT_VARIABLES if given.keys() & set(_ENDPOINT_VARIABLES) else ()
    return {name: value for name, value in os.environ.items() if name not in replaced} | given


class _Watch:
    def __init__(self, client: OmeClient, tag: str, canary: Canary) -> None:
        self.canary = canary
        self._client = client
        self._tag = tag
        self._awaited: dict[int, tuple[float, set[tuple[str | None, ...]]]] = {}

    def await_step(self, step: int, messages: Sequence[Any]) -> None:
        claims = [claim for each in messages for claim in oracle.claims_of(oracle.read(each))]
        self._awaited[step] = time.monotonic(), {(c.external_id, c.role, c.body) for c in claims}

    def poll(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._awaited:
            listed, now = self._listed(), time.monotonic()
            for step, (ended, claims) in list(self._awaited.items()):
                if claims <= listed:
                    self.canary.latencies[step] = now - ended
                if claims <= listed or now - ended > LIMIT_SECONDS:
                    del self._awaited[step]
            if now >= deadline:
                return
            time.sleep(_POLL_SECONDS if self._awaited else 0)

    def _listed(self) -> set[tuple[str | None, ...]]:
        try:
            claims = list(self._client.claims(self._tag))
        except UnavailableError as error:
            self.canary.last_error = str(error)
            return set()
        return {(c.get("external_id"), c["metadata"].get("role"), c["body"]) for c in claims}
