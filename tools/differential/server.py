"""A connection to the API server of a kubeconfig."""

import base64
import http.client
import json
import ssl
import subprocess
import urllib.parse
from dataclasses import dataclass

from .fields import Json, fields_of, type_of

NAMESPACE = "differential"


@dataclass(frozen=True)
class Response:
    code: int
    body: Json
    warnings: tuple[str, ...] = ()

    @property
    def succeeded(self) -> bool:
        return 200 <= self.code < 300


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    collection: str
    subresources: tuple[str, ...]  # Only the subresources that take the whole object.

    @property
    def type_name(self) -> str:
        return type_of(self.api_version, self.name)


class Server:
    """Needs a bearer token and a CA in the kubeconfig, and kubectl to read it. Creates the namespace."""

    def __init__(self, kubeconfig: str) -> None:
        command = [
            "kubectl",
            "--kubeconfig",
            kubeconfig,
            "config",
            "view",
            "--raw",
            "--flatten",
            "--minify",
            "-o",
            "json",
        ]
        config = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        cluster = config["clusters"][0]["cluster"]
        user = config["users"][0]["user"]
        trust = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        self._connection = http.client.HTTPSConnection(
            urllib.parse.urlsplit(cluster["server"]).netloc, context=trust, timeout=60
        )
        self._headers = {
            "Authorization": f"Bearer {user['token']}",
            "Accept": "application/json",
            "User-Agent": "differential",
        }
        self.send("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})

    def send(self, method: str, path: str, body: Json = None) -> Response:
        """A connection that is dropped instead of answered has the code 0."""
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = self._headers | {"Content-Type": media_type}
        try:
            self._connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
            response = self._connection.getresponse()
            text = response.read().decode()
            if response.status in (404, 500):
                self._connection.close()  # The server may not have read the body, and then hangs up.
        except (ConnectionResetError, ssl.SSLEOFError, http.client.HTTPException) as error:
            self._connection.close()
            return Response(0, {"message": repr(error)})
        warnings = tuple(response.headers.get_all("Warning") or [])
        return Response(response.status, json.loads(text) if text.startswith("{") else {"message": text}, warnings)

    def kinds(self) -> list[Kind]:
        """Returns every version of every built-in kind that the server stores."""
        groups = self.send("GET", "/apis").body["groups"]
        found = []
        for api_version in ["v1"] + [version["groupVersion"] for group in groups for version in group["versions"]]:
            root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
            resources = {each["name"]: each for each in self.send("GET", root).body.get("resources", [])}
            for plural, resource in resources.items():
                if "watch" in resource["verbs"] and fields_of(type_of(api_version, resource["kind"])):
                    scope = f"/namespaces/{NAMESPACE}" if resource["namespaced"] else ""
                    parts = tuple(
                        name.removeprefix(f"{plural}/")
                        for name, part in sorted(resources.items())
                        if name.startswith(f"{plural}/")
                        and part["kind"] == resource["kind"]
                        and "update" in part["verbs"]
                    )
                    found.append(Kind(api_version, resource["kind"], f"{root}{scope}/{plural}", parts))
        return sorted(found, key=lambda kind: (kind.name, kind.api_version))
