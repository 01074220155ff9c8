"""Computes what a power cut would leave of a file, from the system calls that strace saw."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

CALLS = "pwrite64,ftruncate,fsync,fdatasync,write,writev,sendto,sendmsg"
FLAGS = ["-D", "-f", "-ttt", "-yy", "-xx", "-s", "600000", "-e", f"trace={CALLS}"]


@dataclass
class Call:
    name: str
    arguments: str
    at: float
    began: int
    """`began` and `ended` are line numbers of strace's log."""
    ended: float = float("inf")
    result: int = -1


def calls(log: Path) -> Iterator[Call]:
    under_way: dict[str, Call] = {}
    for number, line in enumerate(log.read_text().splitlines()):
        thread, at, rest = line.split(maxsplit=2)
        if opening := re.match(r"(\w+)\(", rest):
            under_way[thread] = Call(opening[1], rest[opening.end() :], float(at), number)
            yield under_way[thread]
        if (closing := re.search(r"\) += (-?\d+)[^=]*$", rest[-200:])) and thread in under_way:
            call = under_way.pop(thread)
            call.ended = number
            call.result = int(closing[1])


def synced(trace: list[Call], file: Path, before: int) -> bytes:
    """Returns what is on disk at line `before`: the writes that ended before the last finished sync began."""
    name = "<" + "".join(f"\\x{byte:02x}" for byte in bytes(file)) + ">"
    done = [each for each in trace if each.result >= 0 and each.arguments.lstrip("0123456789").startswith(name)]
    sync = max(each.began for each in done if each.name in ("fsync", "fdatasync") and each.ended < before)
    image = bytearray()
    for call in (each for each in done if each.ended < sync):
        if call.name == "pwrite64":
            _, data, rest = call.arguments.split('"')
            offset = int(re.findall(r"\d+", rest)[1])
            image.extend(bytes(max(0, offset - len(image))))
            image[offset : offset + call.result] = bytes.fromhex(data.replace("\\x", ""))[: call.result]
        elif call.name == "ftruncate":
            del image[int(re.findall(r">, (\d+)", call.arguments)[0]) :]
    return bytes(image)
