"""How a program ends while a job on a lane works, or waits for a rank that is late."""

import re
import signal
import subprocess
import sys

# The ranks are forked, to import torch once, and end as programs do, unlike multiprocessing's.
PROGRAM = """
import os, signal, sys, time
import torch.distributed as dist
from stoker.runtime.lanes import PeerError, lanes_of
from stoker.runtime.ranks import ALONE, job_ranks

children = []
while len(children) < 2 and (child := os.fork()):
    children.append(child)
rank = len(children)
dist.init_process_group("gloo", f"file://{sys.argv[1]}", world_size=3, rank=rank)
lanes = lanes_of(job_ranks())
lanes.meet("meeting")
if rank == 0:
    lanes.submit("waiting", lambda lane: None)
    dist.destroy_process_group()
    # A thread that comes back from the engine once the interpreter has begun to end aborts it.
    lanes_of(ALONE).submit("working", lambda lane: [time.sleep(1.7), os.write(1, b"worked ")])
elif rank == 1:
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    lanes.meet("waiting")
else:
    print(*(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children))
    try:
        lanes.meet("waiting")
    except PeerError as error:
        print(error, flush=True)
    os._exit(0)
"""


def test_neither_ctrl_c_nor_the_end_of_a_program_waits_for_other_ranks(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path / "rendezvous"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    # Under torch 2.4, the interrupted rank ends with status 1.
    ends = f"worked 0 (1|{-signal.SIGINT})\nrank 2 lost another rank while waiting"
    assert re.match(ends, run.stdout), run.stderr
