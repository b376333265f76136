"""A LangGraph thread's checkpoints as JSON, through the interface that every checkpointer has."""

import asyncio
import base64
import copy
import functools
from collections.abc import Iterable
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

Saver = BaseCheckpointSaver[Any]


def dump(saver: Saver, checkpoints: Iterable[CheckpointTuple]) -> object:
    kind, data = saver.serde.dumps_typed([one._asdict() for one in checkpoints])
    return [kind, base64.b64encode(data).decode()]


def restore(saver: Saver, thread: str, dumped: Any) -> None:
    """Puts what `dump` gave into an empty thread."""
    for one in saver.serde.loads_typed((dumped[0], base64.b64decode(dumped[1]))) if dumped else []:
        place = (one["parent_config"] or {}).get("configurable") or {}
        place = {
            **place,
            "thread_id": thread,
            "checkpoint_ns": one["config"]["configurable"]["checkpoint_ns"],
        }
        checkpoint = one["checkpoint"]
        config = saver.put(
            {"configurable": place}, checkpoint, one["metadata"], checkpoint["channel_versions"]
        )
        by_task: dict[str, list[tuple[str, Any]]] = {}
        for task, channel, value in one["pending_writes"] or []:
            by_task.setdefault(task, []).append((channel, value))
        for task, writes in by_task.items():
            saver.put_writes(config, writes, task)


def latest(checkpoints: list[CheckpointTuple]) -> dict[str, CheckpointTuple]:
    """What outlasts a finished run, by namespace: that of the graph, and of each subgraph that has a memory."""
    found = {}
    for one in sorted(checkpoints, key=lambda one: one.checkpoint["id"]):
        namespace = one.config["configurable"]["checkpoint_ns"]
        # A namespace that has a task's id serves only that task.
        if ":" not in namespace:
            found[namespace] = one._replace(parent_config=None, pending_writes=[])
    return found


def with_threads(saver: Saver) -> Saver:
    """For a checkpointer that has only the blocking methods, such as `SqliteSaver` or `PostgresSaver`."""
    threaded = copy.copy(saver)
    for name in ("get_tuple", "put", "put_writes", "get_delta_channel_history", "get_transcript"):
        if hasattr(saver, name):
            setattr(threaded, f"a{name}", functools.partial(asyncio.to_thread, getattr(saver, name)))
    return threaded
