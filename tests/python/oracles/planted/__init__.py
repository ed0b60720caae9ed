"""Small training scripts with a planted fault. Each prints, as JSON, what the fault really cost."""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def doctor(*command, options=(), environment=None, timeout=240):
    """The findings above `info` by id, the whole document, and the finished process."""
    done = subprocess.run(
        [sys.executable, "-m", "stoker", "doctor", "--json", *map(str, (*options, "--", *command))],
        env=environment or os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=HERE,
    )
    assert done.stdout.startswith("{"), done.stderr
    document = json.loads(done.stdout)
    findings = {found["id"]: found for found in document["findings"] if found["severity"] != "info"}
    return findings, document, done


def truth(done):
    """The script's own measurement, which under --json goes to standard error."""
    return json.loads(next(line for line in done.stderr.splitlines() if line.startswith("{")))
