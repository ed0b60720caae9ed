"""Memory that the ranks of a machine share: a piece from each, mapped side by side."""

import functools
import os
import secrets
import socket
import struct
from contextlib import ExitStack

from torch import Tensor

from stoker._native.engine import sharing
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Gpu
from stoker.runtime.ranks import Ranks

_SECONDS_TO_PASS = 120


class CannotShareError(InputError):
    """Raised on every rank, if the GPUs of any cannot map each other's memory."""


def piece_size(nbytes: int) -> int:
    return max(1, -(-nbytes // sharing.PIECE_GRANULARITY)) * sharing.PIECE_GRANULARITY


def share_memory(
    ranks: Ranks, piece_bytes: int, gpu: Gpu | None, on_gpu: bool
) -> tuple[Tensor, bool]:
    """The bytes of all local ranks' pieces, and whether `gpu` can read them. Collective."""
    assert gpu or not on_gpu
    with ExitStack() as descriptors:
        problem, own = "", -1
        try:
            own = (
                gpu.make_piece(piece_bytes)
                if gpu and on_gpu
                else sharing.make_host_piece(piece_bytes)
            )
            descriptors.callback(os.close, own)
        except RuntimeError as error:
            problem = str(error)
        _agree(ranks, problem)
        pieces = _pass_around(ranks, own, descriptors)
        try:
            if gpu:
                memory, readable = gpu.map_pieces(pieces, piece_bytes, on_gpu)
            else:
                memory, readable = sharing.map_host_pieces(pieces, piece_bytes)
        except RuntimeError as error:
            problem = str(error)
        _agree(ranks, problem)
    return memory, readable


@functools.cache
def can_share_gpus(ranks: Ranks, gpu: Gpu) -> bool:
    """Whether every rank's GPU can map its local peers' memory. Found by trying, so collective."""
    try:
        share_memory(ranks, piece_size(1), gpu, on_gpu=True)
    except CannotShareError:
        return False
    return True


def _agree(ranks: Ranks, problem: str) -> None:
    for rank, found in enumerate(ranks.gather("sharing memory", problem)):
        if found:
            raise CannotShareError(
                f"the GPUs cannot share memory (rank {rank}: {found}); without peer access, use "
                'the layout "distributed" or "replicated", or the location "host"'
            )


def _pass_around(ranks: Ranks, own: int, descriptors: ExitStack) -> list[int]:
    """Every local rank's descriptor, by way of abstract sockets, which leave no file behind."""
    pieces = {ranks.rank: own}
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0stoker-{secrets.token_hex(16)}")
        listener.listen(len(ranks.local))
        listener.settimeout(_SECONDS_TO_PASS)
        peers = ranks.gather("passing memory", listener.getsockname())
        for peer in set(ranks.local) - {ranks.rank}:
            with socket.socket(socket.AF_UNIX) as line:
                line.connect(peers[peer])
                socket.send_fds(line, [str(ranks.rank).encode()], [own])
        while len(pieces) < len(ranks.local):
            with listener.accept()[0] as line:
                credentials = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                if struct.unpack("3i", credentials)[1] == os.geteuid():  # Anyone can connect.
                    sender, (piece,), _, _ = socket.recv_fds(line, 16, 1)
                    descriptors.callback(os.close, piece)
                    pieces[int(sender)] = piece
    return [pieces[rank] for rank in ranks.local]
