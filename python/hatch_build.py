"""Puts the `coracle` program in the wheel: the one that CORACLE_BIN points to, or else a new release build."""

import json
import os
import re
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def program(project: Path) -> Path:
    if given := os.environ.get("CORACLE_BIN"):
        path = Path(given, "coracle") if Path(given).is_dir() else Path(given)
        if not path.is_file():
            raise FileNotFoundError(f"CORACLE_BIN: there is no {path.absolute()}")
        return path.absolute()
    command = ["cargo", "build", "--release", "--package=coracle-cli", "--bin=coracle"]
    command.append("--message-format=json-render-diagnostics")
    messages = map(json.loads, subprocess.check_output(command, cwd=project).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data["shared_scripts"][str(program(Path(self.root).parent))] = "coracle"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())
