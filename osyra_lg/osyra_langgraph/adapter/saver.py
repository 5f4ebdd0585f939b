"""The public wrapper."""

import asyncio
import copy
import inspect
import os
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from osyra_langgraph.adapter import observing
from osyra_langgraph.adapter.config import AdapterConfig, Mode, buffer_root, check_types
from osyra_langgraph.adapter.health import Status
from osyra_langgraph.adapter.lifecycle import RelaySlot
from osyra_langgraph.adapter.relay import CLOSING_FLUSH_SECONDS, Relay
from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.mapping.options import DEFAULT_TAG_FORMAT, MappingOptions, Reducer
from osyra_langgraph.ome.model import MAX_BODY_BYTES
from osyra_langgraph.ome.settings import Endpoint, Environment, Identity, setting
from osyra_langgraph.ome.signing import Signer


# The base class is not generic in the oldest LangGraph that we support.
class OsyraCheckpointSaver(BaseCheckpointSaver):  # type: ignore[type-arg]
    """Wraps a saver, and mirrors the messages that it stores into OSYRA Memory.

    What is not given comes from the `OSYRA_*` variables in `env`. See docs/adapter.md.
    """

    def __init__(
        self,
        inner: "BaseCheckpointSaver[Any]",
        workspace_id: str | None = None,
        signer_did: str | None = None,
        *,
        deployment_id: str,
        tag_format: str = DEFAULT_TAG_FORMAT,
        endpoint: str | None = None,
        ca_file: str | Path | None = None,
        signer: Signer | str | Path | None = None,
        mode: Mode = "async",
        sync_timeout: float = 5.0,
        buffer_dir: str | Path | None = None,
        buffer_size: int = 10_000,
        include_custom_state: bool = True,
        max_message_len: int = MAX_BODY_BYTES,
        messages_key: str = "messages",
        reducers: Mapping[str, Reducer] | None = None,
        env: Environment = os.environ,
    ) -> None:
        check_types(locals())
        if isinstance(inner, type):
            raise ConfigurationError(f"inner must be a saver, not the class {inner.__name__}.")
        if not isinstance(inner, BaseCheckpointSaver):
            raise ConfigurationError(
                f"inner must be a saver, not a {type(inner).__name__}. "
                "`from_conn_string` gives one inside a `with` block."
            )
        options = MappingOptions(
            deployment_id,
            tag_format,
            include_custom_state,
            max_message_len,
            messages_key,
            dict(reducers or {}),
        )
        log_dir = setting(env, "OSYRA_ADAPTER_LOG_DIR")
        config = AdapterConfig(
            Identity.resolve(workspace_id, signer_did, signer, env),
            Endpoint.resolve(endpoint, ca_file, env),
            options,
            mode,
            sync_timeout,
            buffer_size,
            buffer_root(buffer_dir),
            deployment_id,
            Path(log_dir).expanduser().absolute() if log_dir else None,
        )
        self.inner = inner
        self._slot = RelaySlot(inner, config)
        self._waits_for_ome = mode == "sync"
        # LangGraph passes a task's path only to savers that name the parameter.
        self._takes_path = "task_path" in inspect.signature(inner.put_writes).parameters
        self._atakes_path = "task_path" in inspect.signature(inner.aput_writes).parameters

    def flush(self, timeout: float = 5.0) -> bool:
        """Whether OME has acknowledged everything so far, catch-up included."""
        return self._relay().flush(timeout)

    async def aflush(self, timeout: float = 5.0) -> bool:
        return await asyncio.to_thread(self._arelay().flush, timeout)

    def status(self) -> Status:
        return self._relay().status()

    def retry_rejected(self) -> int:
        """Queue again what OME refused for good, and count it."""
        return self._relay().buffer.outbox.take_rejected(requeue=True)

    def discard_rejected(self) -> int:
        """Drop what OME refused for good, and count it."""
        return self._relay().buffer.outbox.take_rejected(requeue=False)

    def close(self, timeout: float = CLOSING_FLUSH_SECONDS) -> None:
        """Flush briefly and stop; the next start sends the rest. The inner saver stays open."""
        self._slot.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        self._arelay()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    # Writes

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        relay = self._relay()
        put = relay.mirror.before_put(config, checkpoint, metadata)
        try:
            stored = self.inner.put(config, checkpoint, metadata, new_versions)
        except BaseException:
            relay.mirror.put_failed(put)
            raise
        relay.mirror.after_put(put, checkpoint, new_versions)
        if put and self._waits_for_ome:
            relay.confirm(put)
        return stored

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        relay = self._arelay()
        put = relay.mirror.before_put(config, checkpoint, metadata)
        try:
            stored = await self.inner.aput(config, checkpoint, metadata, new_versions)
        except BaseException:
            relay.mirror.put_failed(put)
            raise
        relay.mirror.after_put(put, checkpoint, new_versions)
        if put and self._waits_for_ome:
            await asyncio.to_thread(relay.confirm, put)
        return stored

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        path = {"task_path": task_path} if self._takes_path else {}
        with observing.Writing(self._relay().mirror, config, writes, task_id, **path):
            return self.inner.put_writes(config, writes, task_id, **path)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        path = {"task_path": task_path} if self._atakes_path else {}
        with observing.Writing(self._arelay().mirror, config, writes, task_id, **path):
            return await self.inner.aput_writes(config, writes, task_id, **path)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        with observing.copying(self._relay(), target_thread_id):
            return self.inner.copy_thread(source_thread_id, target_thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        with observing.copying(self._arelay(), target_thread_id):
            return await self.inner.acopy_thread(source_thread_id, target_thread_id)

    # Removals reach the inner saver only, once what they would destroy is buffered.

    def delete_thread(self, thread_id: str) -> None:
        with observing.removing(self._relay(), [thread_id]):
            return self.inner.delete_thread(thread_id)

    async def adelete_thread(self, thread_id: str) -> None:
        async with observing.aremoving(self._arelay(), [thread_id]):
            return await self.inner.adelete_thread(thread_id)

    def prune(self, thread_ids: Sequence[str], **options: Any) -> None:
        with observing.removing(self._relay(), thread_ids):
            return self.inner.prune(thread_ids, **options)

    async def aprune(self, thread_ids: Sequence[str], **options: Any) -> None:
        async with observing.aremoving(self._arelay(), thread_ids):
            return await self.inner.aprune(thread_ids, **options)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        with observing.removing(self._relay(), None):
            return self.inner.delete_for_runs(run_ids)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        async with observing.aremoving(self._arelay(), None):
            return await self.inner.adelete_for_runs(run_ids)

    # Reads

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return observing.read(self._relay(), config, self.inner.get_tuple(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return observing.read(self._arelay(), config, await self.inner.aget_tuple(config))

    def get(self, config: RunnableConfig) -> Checkpoint | None:
        return self.inner.get(config)

    async def aget(self, config: RunnableConfig) -> Checkpoint | None:
        return await self.inner.aget(config)

    def list(self, config: RunnableConfig | None, **query: Any) -> Iterator[CheckpointTuple]:
        return self.inner.list(config, **query)

    def alist(self, config: RunnableConfig | None, **query: Any) -> AsyncIterator[CheckpointTuple]:
        return self.inner.alist(config, **query)

    def get_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Any:
        found = self.inner.get_delta_channel_history(config=config, channels=channels)
        return observing.histories(self._relay(), config, found)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Any:
        found = await self.inner.aget_delta_channel_history(config=config, channels=channels)
        return observing.histories(self._arelay(), config, found)

    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        found = self.inner.get_transcript(config=config, ref=ref)
        return observing.transcript(self._relay(), config, ref, found)

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        found = await self.inner.aget_transcript(config=config, ref=ref)
        return observing.transcript(self._arelay(), config, ref, found)

    # Everything else is the inner saver's own.

    def get_next_version(self, *args: Any, **kwargs: Any) -> Any:
        return self.inner.get_next_version(*args, **kwargs)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        inner = self.inner.with_allowlist(extra_allowlist)
        if inner is self.inner:
            return self
        clone = copy.copy(self)
        clone.inner = inner
        return clone

    @property
    def serde(self) -> Any:
        return self.inner.serde

    @serde.setter
    def serde(self, serde: Any) -> None:
        self.inner.serde = serde

    @property
    def config_specs(self) -> Any:
        return self.inner.config_specs

    def __getattr__(self, name: str) -> Any:
        if name == "inner" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    def _relay(self) -> Relay:
        return self._slot.running or self._slot.start()

    def _arelay(self) -> Relay:
        relay = self._relay()
        relay.catch_up.loop = asyncio.get_running_loop()
        return relay
