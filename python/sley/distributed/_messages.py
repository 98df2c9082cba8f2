"""Sends and receives. They are posts, so they hold up neither each other nor the collectives."""

import threading
from collections.abc import Callable

import torch
from torch import Tensor

import sley
from sley.distributed._eager import eager
from sley.distributed._tensors import native, packed, room_for, store
from sley.distributed._work import WatchedWork, Work

_FIRST_SWEEP = 8


@eager
class Message(WatchedWork):
    def __init__(self, owner: "Messages", post: sley.Post, tensor: Tensor, data: Tensor) -> None:
        """When the post ends, `data` is copied to `tensor` if they differ."""
        super().__init__([tensor])
        self._owner, self._post, self._data = owner, post, data
        self._storing = threading.Lock()

    def _advance(self, seconds: float | None) -> None:
        try:
            if not self._post.wait(seconds):
                return
            with self._storing:
                store(self._outputs[0], self._data)
                self._data = self._outputs[0]
        except sley.Error as error:
            self.finish(self._owner.explain(error))
        else:
            self.finish()
        self._owner.under_way.discard(self)

    def source_rank(self) -> int:
        self.wait()
        assert self._post.peer is not None
        return self._post.peer

    _source_rank = source_rank


class Messages:
    """Keeps a message and its tensor until it ends, even if the caller drops the work."""

    def __init__(self, comm: sley.Communicator, explain: Callable[[sley.Error], Exception]) -> None:
        self.under_way: set[Message] = set()
        self.explain = explain
        self._comm = comm
        self._next_sweep = _FIRST_SWEEP

    def send(self, tensor: Tensor, peer: int, tag: int) -> Work:
        data = packed(_dense(tensor)).cpu()
        return self._keep(Message(self, self._comm.post_send(native(data), peer, tag), data, data))

    def receive(self, tensor: Tensor, peer: int | None, tag: int) -> Work:
        data = (
            room_for(_dense(tensor))
            if tensor.is_cpu
            else tensor.new_empty(tensor.shape, device="cpu")
        )
        return self._keep(
            Message(self, self._comm.post_recv(native(data), peer, tag), tensor, data)
        )

    def sweep(self) -> None:
        """Let go of the messages that have ended, though nobody has waited for them."""
        for message in list(self.under_way):
            message.is_completed()
        self._next_sweep = 2 * len(self.under_way) + _FIRST_SWEEP

    def _keep(self, message: Message) -> Message:
        if len(self.under_way) >= self._next_sweep:
            self.sweep()
        self.under_way.add(message)
        return message


def _dense(tensor: Tensor) -> Tensor:
    if tensor.layout is not torch.strided:
        raise ValueError(f"sley: a message is a dense tensor, not {tensor.layout}")
    return tensor
