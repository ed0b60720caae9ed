"""Runs a function in real processes that form a process group."""

import multiprocessing
import runpy
import tempfile
import traceback
from datetime import timedelta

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
