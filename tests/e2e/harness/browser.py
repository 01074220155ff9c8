"""Headless Chromium, driven over its DevTools pipe. It can reach loopback only."""

import base64
import json
import os
import select
import subprocess
from pathlib import Path
from typing import Any

from harness.programs import installed
from harness.waiting import TIMEOUT_SECONDS, eventually

FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-lcd-text",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Each cluster has its own certificate authority.
    "--ignore-certificate-errors",
    # Chromium will not start as root with its sandbox.
    *(["--no-sandbox"] if os.getuid() == 0 else []),
)


class Browser:
    def __init__(self, profile: Path) -> None:
        command = ("sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", installed("chromium"), *FLAGS)
        self.child = subprocess.Popen(
            (*command, f"--user-data-dir={profile}"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.unread = b""
        self.calls = 0
        self.session = ""
        self.events: list[dict[str, Any]] = []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(1440, 740)

    def call(self, method: str, **params: object) -> dict[str, Any]:
        assert self.child.stdin and self.child.stdout
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": params}
        self.child.stdin.write(json.dumps(message | ({"sessionId": self.session} if self.session else {})).encode())
        self.child.stdin.write(b"\0")
        while True:
            while b"\0" not in self.unread:
                assert select.select([self.child.stdout], [], [], TIMEOUT_SECONDS)[0], f"no answer to {method}"
                read = self.child.stdout.read(1 << 20)
                assert read, "Chromium has ended"
                self.unread += read
            line, _, self.unread = self.unread.partition(b"\0")
            answer = json.loads(line)
            if answer.get("id") == self.calls:
                assert "error" not in answer, answer
                return dict(answer["result"])
            self.events.append(answer)

    def resize(self, width: int, height: int) -> None:
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def open(self, url: str) -> None:
        self.call("Page.navigate", url=url)

    def evaluate(self, expression: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector: str) -> list[str]:
        """Returns the text of each matching element that is visible."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return list(self.evaluate(f"{found}.filter(it => it.checkVisibility()).map(it => it.textContent)"))

    def wait_for_text(self, selector: str, text: str) -> None:
        eventually(f"{selector} shows {text!r}", lambda: any(text in each for each in self.texts(selector)))

    def type(self, selector: str, text: str) -> None:
        self.evaluate(f"document.querySelector({json.dumps(selector)}).select()")
        self.evaluate(f"document.querySelector({json.dumps(selector)}).focus()")
        self.call("Input.insertText", text=text)

    def choose_file(self, selector: str, file: Path) -> None:
        found = self.call("Runtime.evaluate", expression=f"document.querySelector({json.dumps(selector)})")
        self.call("DOM.setFileInputFiles", objectId=found["result"]["objectId"], files=[str(file)])

    def seen(self, method: str) -> list[dict[str, Any]]:
        return [event["params"] for event in self.events if event.get("method") == method]

    def screenshot(self) -> bytes:
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self) -> None:
        """Chromium exits when its pipe is closed."""
        self.child.communicate(timeout=TIMEOUT_SECONDS)
