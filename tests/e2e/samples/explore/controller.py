"""A polling controller that is correct, and full of what must not alarm the explorer. Arguments switch on more.

It makes a random password, an object with a random name, and a copy of the password. It is slow between writes, backs
off for seconds after an error, and logs the password.

    port=N      listen on a fixed port
    late        write the status only some seconds after the children
    proof       the bug: take the Secret as proof that the ConfigMap exists
    unsteady    make a different number of objects in each run, counted in the file $COUNTER
"""

import base64
import http.client
import json
import os
import re
import secrets
import socket
import ssl
import sys
import time
from pathlib import Path
from typing import Any

Object = dict[str, Any]

FLAGS = dict([*argument.split("="), ""][:2] for argument in sys.argv[1:])
CONFIG = dict(
    re.findall(
        r'^ +(server|token|certificate-authority-data): "?([^"\n]+)', Path(os.environ["KUBECONFIG"]).read_text(), re.M
    )
)
CONTEXT = ssl.create_default_context(cadata=base64.b64decode(CONFIG["certificate-authority-data"]).decode())
CONNECTION = http.client.HTTPSConnection(CONFIG["server"].removeprefix("https://"), context=CONTEXT)
LOGGED: set[str] = set()
CORE = "/api/v1/namespaces/default"
WIDGETS = "/apis/tests.coracle.dev/v1/namespaces/default/widgets"


class RequestError(Exception):
    pass


def request(method: str, path: str, body: Object | None = None) -> Object:
    content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"authorization": f"Bearer {CONFIG['token']}", "content-type": content_type}
    if body:
        time.sleep(0.33)
    CONNECTION.request(method, path, body and json.dumps(body), headers)
    response = CONNECTION.getresponse()
    answer = json.load(response)
    if response.status >= 400:
        raise RequestError(answer["message"])
    return answer


def find(plural: str, role: str) -> list[Object]:
    return request("GET", f"{CORE}/{plural}?labelSelector=role={role}")["items"]


def create(widget: Object, plural: str, role: str, name: str, **fields: Object) -> Object:
    owner = {key: widget[key] for key in ("apiVersion", "kind")} | {
        key: widget["metadata"][key] for key in ("name", "uid")
    }
    metadata = {"name": name, "labels": {"role": role}, "ownerReferences": [owner]}
    return request("POST", f"{CORE}/{plural}", {"metadata": metadata, **fields})


def reconcile(widget: Object) -> None:
    found = find("secrets", "password")
    is_new = not found
    secret = (
        found[0] if found else create(widget, "secrets", "password", "one", stringData={"key": secrets.token_hex(8)})
    )
    password = base64.b64decode(secret["data"]["key"]).decode()
    if password not in LOGGED:
        LOGGED.add(password)
        print("the password is", password, "<script>alert(1)</script> \x1b[2J")
    data = {"size": str(widget["spec"]["size"]), "password": password}
    settings = find("configmaps", "settings")
    if not settings and (is_new or "proof" not in FLAGS):
        create(widget, "configmaps", "settings", f"one-{secrets.token_hex(3)}", data=data)
    elif settings and settings[0]["data"] != data:
        request("PATCH", f"{CORE}/configmaps/{settings[0]['metadata']['name']}", {"data": data})
    if "unsteady" in FLAGS and is_new:
        # Runs are side by side. One unbuffered append gives each a number of its own.
        with Path(os.environ["COUNTER"]).open("ab", buffering=0) as counter:
            counter.write(b".")
            if counter.tell() % 2:
                create(widget, "configmaps", "extra", "extra")
    if widget.get("status", {}).get("observedGeneration") != widget["metadata"]["generation"]:
        time.sleep(4 if "late" in FLAGS else 0)
        status = {"observedGeneration": widget["metadata"]["generation"], "at": time.time(), "day": time.ctime()}
        request("PATCH", f"{WIDGETS}/one/status", {"status": status})


listener = "port" in FLAGS and socket.create_server(("127.0.0.1", int(FLAGS["port"])))
while True:
    try:
        for each in request("GET", WIDGETS)["items"]:
            reconcile(each)
        time.sleep(0.2)
    except RequestError as error:
        print("will retry:", error)
        time.sleep(2)
