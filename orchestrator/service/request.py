"""Typed requests: work as data, which this process, a new one or a login node performs alike.

To add a command that works over ssh too, write a frozen dataclass that derives from `Request`.
"""

from __future__ import annotations

import abc
import importlib
import signal
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

from orchestrator.model import codec
from orchestrator.model.cluster import Cluster
from orchestrator.service.events import NoticeEvent, ProgressEvent

T = TypeVar("T")

SignalAnswer = Literal["cancel", "detach", "keep"]


def _always_cancel(_: signal.Signals) -> SignalAnswer:
    return "cancel"


@dataclass(frozen=True)
class Caller:
    """Whoever a command works for."""

    on_event: Callable[[ProgressEvent], None]
    history: str | None = None  # a file or a URL. None means the run's own, else the default
    command: tuple[str, ...] = ()  # the words that were typed. They are only recorded, without secrets
    on_signal: Callable[[signal.Signals], SignalAnswer] = _always_cancel  # of a command that may cancel

    def notice(self, text: object) -> None:
        self.on_event(NoticeEvent(str(text)))


class Request(abc.ABC, Generic[T]):
    """Work that gives a `T`. Its fields and its answer must be of types that `model.codec` carries.

    Over ssh it is sent again after a dropped connection, so it must be safe to repeat.
    """

    uses_history: ClassVar[bool] = False
    must_finish: ClassVar[bool] = False  # it changes something, so a dropped connection must not cut it off
    time_limit: ClassVar[float | None] = None  # seconds after which a login node is given up on

    @abc.abstractmethod
    def perform(self, caller: Caller) -> T:
        """Do the work on this machine."""

    def on_cluster(self, cluster: Cluster) -> Request[T]:
        """This request with the profile as the login node reads it, in the place of the one that it holds."""
        return self

    def decode_answer(self, data: Any) -> T:
        """Read what `perform` gave in another process."""
        return typing.cast(T, codec.decode(typing.get_type_hints(self.perform)["return"], data))


@dataclass(frozen=True)
class PackedRequest:
    """A request on its way to another process. That runs the very same code, so the form needs no version."""

    module: str
    name: str
    fields: Any

    @classmethod
    def of(cls, request: Request[Any]) -> PackedRequest:
        return cls(type(request).__module__, type(request).__name__, codec.encode(request))

    def unpack(self) -> Request[Any]:
        kind: type[Request[Any]] = getattr(importlib.import_module(self.module), self.name)
        return codec.decode(kind, self.fields)
