"""Runs a function in real processes that form a process group."""

import multiprocessing
import os
import runpy
import socket
import tempfile
import traceback
from datetime import timedelta
from multiprocessing import connection
from pathlib import Path

import torch
import torch.distributed as dist

# Children fork from a clean process that has imported torch once, which saves seconds each.
_context = multiprocessing.get_context("forkserver")
# Importing PyG initialises a GPU's driver, and no child that is forked after that can use it.
_preloaded = "torch" if torch.cuda.is_available() else "stoker.training.train"
_context.set_forkserver_preload([_preloaded, "sklearn.metrics"])


def _main(module, name, rank, size, rendezvous, backend, results, arguments):
    torch.set_num_threads(1)
    try:
        timeout = timedelta(seconds=60)
        dist.init_process_group(backend, f"file://{rendezvous}", timeout, size, rank)
        results.send((True, runpy.run_path(module)[name](rank, size, *arguments)))
        dist.destroy_process_group()
    except BaseException:
        results.send((False, traceback.format_exc()))


def start_ranks(size, function, rendezvous, *arguments, backend="gloo"):
    """The processes, each with the pipe that brings its result."""
    started = []
    for rank in range(size):
        ours, theirs = _context.Pipe(duplex=False)
        where = function.__code__.co_filename, function.__name__
        process = _context.Process(
            target=_main,
            args=(*where, rank, size, rendezvous, backend, theirs, arguments),
            daemon=True,
        )
        process.start()
        theirs.close()
        started.append((process, ours))
    return started


def _launched_main(module, name, variables, log, arguments):
    torch.set_num_threads(1)
    os.environ.update(variables)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    runpy.run_path(module)[name](int(variables["RANK"]), *arguments)


def as_if_under_torchrun(machines, function, *arguments):
    """Calls `function(rank, *arguments)` on each rank, with a store but no process group.

    `machines` has the machine of each rank. As under torchrun, the first failure on a machine
    brings SIGTERM to its other ranks. Returns the ranks' statuses and the machines' error output.
    """
    with socket.create_server(("127.0.0.1", 0)) as server, tempfile.TemporaryDirectory() as folder:
        port, listener = server.getsockname()[1], os.dup(server.fileno())
        # In torch 2.4 libuv's server takes no socket, and would listen on every interface.
        store = dist.TCPStore(
            "127.0.0.1", port, is_master=True, master_listen_fd=listener, use_libuv=False
        )
        job = {"MASTER_ADDR": store.host, "MASTER_PORT": port, "WORLD_SIZE": len(machines)}
        job |= {"TORCHELASTIC_RESTART_COUNT": 0}
        where, processes = (function.__code__.co_filename, function.__name__), []
        for rank, machine in enumerate(machines):
            own = job | {"RANK": rank, "GROUP_RANK": machine, "TORCHELASTIC_USE_AGENT_STORE": True}
            given = *where, {k: str(v) for k, v in own.items()}, f"{folder}/{machine}", arguments
            processes.append(_context.Process(target=_launched_main, args=given, daemon=True))
            processes[-1].start()
        try:
            while alive := [each.sentinel for each in processes if each.is_alive()]:
                assert connection.wait(alive, 120), "no rank has ended"
                failed = {m for m, each in zip(machines, processes, strict=True) if each.exitcode}
                for machine, process in zip(machines, processes, strict=True):
                    if machine in failed:
                        process.terminate()
        finally:
            for process in processes:
                process.kill()
        logs = [Path(folder, str(machine)).read_text() for machine in sorted(set(machines))]
    return [process.exitcode for process in processes], logs


def on_ranks(size, function, *arguments, backend="gloo"):
    """What `function(rank, size, *arguments)` returns on each rank."""
    with tempfile.TemporaryDirectory() as folder:
        started = start_ranks(size, function, f"{folder}/rendezvous", *arguments, backend=backend)
        try:
            outcomes = [
                pipe.recv() if pipe.poll(180) else (False, "no answer") for _, pipe in started
            ]
        finally:
            for process, _ in started:
                process.kill()
                process.join()
    failures = [text for succeeded, text in outcomes if not succeeded]
    assert not failures, "\n".join(failures)
    return [result for _, result in outcomes]
