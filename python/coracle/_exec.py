"""Commands of the host, in the form that the program's flags take."""

import os
import shlex
from collections.abc import Mapping, Sequence

# A command line, a program's path, or a list of words.
Command = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def command_line(command: Command) -> str:
    """Quotes a path or a list of words. A string is taken as it is."""
    if isinstance(command, str):
        return command
    words = [command] if isinstance(command, os.PathLike) else command
    return shlex.join(os.fspath(word) for word in words)


def exec_flags(commands: Mapping[str, Command] | None) -> list[str]:
    """Returns one `--exec` for each image."""
    if not isinstance(commands, Mapping | None):
        raise TypeError('exec must map images to commands, such as {"example.com/operator": "./bin/manager"}')
    return [f"--exec={image}={command_line(command)}" for image, command in (commands or {}).items()]
