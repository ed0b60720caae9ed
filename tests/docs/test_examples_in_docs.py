"""Runs each page's examples in order, in an empty folder, as a reader would.

A block with a title is a file. One under `<!-- not run: REASON -->` needs what a test lacks, so
only its syntax and its flags are checked.
"""

import os
import re
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(
    r'^(?P<excuse><!-- not run: .+ -->\n)?```(?P<language>\w*)(?: title="(?P<file>.+)")?\n'
    r"(?P<text>(?s:.*?))^```$",
    re.MULTILINE,
)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def examples(page):
    blocks = BLOCK.finditer(page.read_text())
    return [b for b in blocks if b["file"] or b["language"] in ("python", "sh", "console")]


def commands(block):
    lines = block["text"].replace("\\\n", "").splitlines()
    if block["language"] == "console":
        return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return [line for line in lines if shlex.split(line, comments=True)]


def stoker_arguments(command):
    program, *arguments = shlex.split(command, comments=True)
    return arguments if program == "stoker" else None


def check_flags(cli, arguments):
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    if own[0] == "run":  # From the script on, the arguments are not Stoker's.
        own = ["run", *takewhile(lambda word: word.startswith("-"), own[1:])]
    status, _, complaint = cli(*own, "--help")
    assert status == 0, complaint


@pytest.mark.parametrize(
    "page", list(filter(examples, PAGES)), ids=lambda page: str(page.relative_to(ROOT))
)
def test_the_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {"__name__": "__main__"}
    for block in examples(page):
        if block["file"]:
            Path(block["file"]).write_text(block["text"])
        elif block["language"] == "python":
            code = compile(block["text"], page, "exec")
            if not block["excuse"]:
                exec(code, names)
        else:
            for command in commands(block):
                arguments = stoker_arguments(command)
                if block["excuse"]:
                    if arguments:
                        check_flags(cli, arguments)
                elif (
                    arguments and not {"--", "--devices"} & set(arguments) and arguments[0] != "run"
                ):
                    status, _, complaint = cli(*arguments)
                    assert status == 0, f"{command}: {complaint}"
                else:  # It starts processes, so it gets one of its own.
                    subprocess.run(command, shell=True, check=True)


def test_a_flag_that_does_not_exist_is_noticed(cli):
    with pytest.raises(AssertionError, match="--epocs"):
        check_flags(cli, ["train", "demo", "--epocs", "3"])
