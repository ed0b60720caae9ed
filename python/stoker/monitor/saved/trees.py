"""`nvidia-smi -q` and `nvidia-smi -q -x` as trees, one for each reading."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring
from xml.sax.saxutils import escape

from stoker.runtime.errors import InputError

_MOST_ELEMENTS = 2_000_000
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_PROCESS_NAME = re.compile("<process_name>((?:(?!<process_name>).){0,8192}?)</process_name>", re.S)
_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_ENTITY = re.compile(r"&(?:(amp|lt|gt|quot|apos)|#(\d{1,3})|#x([\da-fA-F]{1,2}));")
_BANNER = re.compile(r"^=+NVSMI LOG=+[ \t]*$", re.MULTILINE)
_SEPARATOR = re.compile(r"\s:(?:\s|$)")
_GPU = re.compile(r"GPU ([\dA-Fa-f]+:[\dA-Fa-f:.]+)")
_PUNCTUATION = re.compile(r"\W+")


class Tree(NamedTuple):
    root: Element
    is_cut: bool


def xml_trees(text: str) -> Iterator[Tree]:
    """Cuts out each root element, so that the DTD that the file names is never loaded."""
    text = _NOT_XML.sub("\N{REPLACEMENT CHARACTER}", _PROCESS_NAME.sub(_escaped, text))
    for part in text.split("<nvidia_smi_log")[1:]:
        body, end, _ = part.partition("</nvidia_smi_log>")
        if not end:
            whole_gpus, closing, _ = body.rpartition("</gpu>")
            body = whole_gpus + closing or ">"
        _check_size(body.count("<") - body.count("</"))
        try:
            root = fromstring(f"<nvidia_smi_log{body}</nvidia_smi_log>")
        except ParseError as error:
            raise InputError(
                f"the XML is damaged ({error}); save `nvidia-smi -q -x` again"
            ) from None
        yield Tree(root, is_cut=not end)


def text_trees(text: str) -> Iterator[Tree]:
    for part in _BANNER.split(text):
        _check_size(part.count("\n"))
        root = _indented(part)
        is_cut = _is_cut(root.findall("gpu"))
        if is_cut and not part.endswith("\n"):  # the last value may have lost digits
            root = _indented(part.rpartition("\n")[0])
        if root.find("gpu") is not None or root.find("timestamp") is not None:
            yield Tree(root, is_cut)


def _escaped(name: re.Match[str]) -> str:
    """A process chooses its own name, which some drivers escape and some copy as it is."""

    def character(entity: re.Match[str]) -> str:
        word, decimal, hexadecimal = entity.groups()
        return _ENTITIES[word] if word else chr(int(decimal) if decimal else int(hexadecimal, 16))

    return f"<process_name>{escape(_ENTITY.sub(character, name[1]))}</process_name>"


def _check_size(elements: int) -> None:
    if elements > _MOST_ELEMENTS:
        raise InputError(
            f"one reading has {elements:,} fields, and up to {_MOST_ELEMENTS:,} are read; "
            "save `nvidia-smi -q -x` again"
        )


def _is_cut(gpus: list[Element]) -> bool:
    """The text has no end mark, so this goes by what the last GPU lacks."""
    if not gpus:
        return True
    first, last = gpus[0], gpus[-1]
    # Processes come last. `-d` leaves out sections on purpose, and the product's name with them.
    if last.find("product_name") is not None and last.find("processes") is None:
        return True
    if any(process.find("used_gpu_memory") is None for process in last.iter("process_info")):
        return True
    tags, usual = (
        [line.tag for section in gpu if section.tag != "processes" for line in section.iter()]
        for gpu in (last, first)
    )
    return not tags or (len(tags) < len(usual) and tags[:-1] == usual[: len(tags) - 1])


def _indented(text: str) -> Element:
    """Indented `Label : value` lines as elements, with their labels in snake case."""
    root = Element("log")
    open_elements = [(-1, root)]
    for line in text.expandtabs(4).split("\n"):
        if not (content := line.strip()):
            continue
        indent = len(line) - len(line.lstrip())
        label, *value = _SEPARATOR.split(content, maxsplit=1)
        while open_elements[-1][0] >= indent:
            open_elements.pop()
        if bus_id := _GPU.fullmatch(label):
            element = SubElement(root, "gpu", id=bus_id[1])
        else:
            tag = _PUNCTUATION.sub("_", label.strip().lower())
            parent = open_elements[-1][1]
            element = SubElement(parent, "_" if tag == "gpu" and parent is root else tag)
            element.text = value[0] if value else None
        open_elements.append((indent, element))
    for processes in root.iterfind("gpu/processes"):
        _group_processes(processes)
    return root


def _group_processes(processes: Element) -> None:
    """The text lists a process's instance ids before its PID, where the XML wraps them together."""
    lines, processes[:] = list(processes), []
    start = 0
    for at, line in enumerate(lines):
        if line.tag == "process_id":
            SubElement(processes, "process_info").extend([*lines[start : at + 1], *line])
            start = at + 1
