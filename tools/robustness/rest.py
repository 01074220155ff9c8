"""The checker's REST client."""

import http.client
import json
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from urllib.parse import urlencode

from .connection import SHARED_SELECTOR, TIMEOUT_SECONDS, Credentials, Json, RequestError, body, version
from .history import Operation, Version


@cache
def _tls_context(authority: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=authority)


@contextmanager
def _as_request_error() -> Iterator[None]:
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        raise RequestError(0, type(error).__name__) from error


def _request_error(status: Json) -> RequestError:
    return RequestError(status["code"], status.get("reason", ""), status.get("message", ""))


class RestClient:
    """One HTTPS connection, on which any path can be requested."""

    def __init__(self, address: str, credentials: Credentials, timeout: float = TIMEOUT_SECONDS) -> None:
        self._connection = http.client.HTTPSConnection(
            address, context=_tls_context(credentials.authority), timeout=timeout
        )
        self._token = credentials.token
        with _as_request_error():
            self._connection.connect()

    def _send(self, method: str, path: str, sent: Json, extra: Mapping[str, str]) -> http.client.HTTPResponse:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind, "User-Agent": "robustness"}
        self._connection.request(
            method, path, None if sent is None else json.dumps(sent).encode(), {**headers, **extra}
        )
        response = self._connection.getresponse()
        if response.status >= 300:
            text = response.read().decode()
            raise _request_error(json.loads(text)) if text.startswith("{") else RequestError(response.status, "", text)
        return response

    def call(self, method: str, path: str, sent: Json = None, headers: Mapping[str, str] | None = None) -> Json:
        with _as_request_error():
            return json.loads(self._send(method, path, sent, headers or {}).read())

    def events(self, path: str) -> Iterator[Json]:
        with _as_request_error():
            for line in self._send("GET", path, None, {}):
                if not line.endswith(b"\n"):
                    return
                if (event := json.loads(line))["type"] == "ERROR":
                    raise _request_error(event["object"])
                yield event

    def close(self) -> None:
        self._connection.close()


class RestConfigMapClient(RestClient):
    def __init__(
        self, address: str, credentials: Credentials, namespace: str, timeout: float = TIMEOUT_SECONDS
    ) -> None:
        super().__init__(address, credentials, timeout)
        self.name = f"REST {address}"
        self._collection = f"/api/v1/namespaces/{namespace}/configmaps"

    def perform(self, operation: Operation, page: int) -> None:
        path = f"{self._collection}/{operation.key}"
        match operation.verb:
            case "list":
                self._list(operation, page)
            case "get":
                operation.versions = [version(self.call("GET", path))]
            case "delete":
                options = {"preconditions": {"resourceVersion": str(operation.expect)}} if operation.expect else None
                operation.uid = self.call("DELETE", path, options)["details"]["uid"]
            case verb:
                method = {"create": "POST", "update": "PUT", "patch": "PATCH"}[verb]
                written = version(self.call(method, self._collection if verb == "create" else path, body(operation)))
                operation.versions = [written]
                operation.revision = written.revision

    def _list(self, operation: Operation, page: int) -> None:
        query = {"labelSelector": "" if operation.everything else SHARED_SELECTOR, "limit": page}
        pages = [self.call("GET", f"{self._collection}?{urlencode(query)}")]
        while token := pages[-1]["metadata"].get("continue"):
            pages.append(self.call("GET", f"{self._collection}?{urlencode(query | {'continue': token})}"))
        revisions = {int(each["metadata"]["resourceVersion"]) for each in pages}
        if len(revisions) > 1:
            raise RequestError(200, f"the pages are at the revisions {revisions}")
        operation.versions = [version(item) for each in pages for item in each["items"]]
        operation.revision = revisions.pop()

    def watch(self, after: int, everything: bool) -> Iterator[tuple[str, int, Version | None]]:
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": "3"}
        query |= {} if everything else {"labelSelector": SHARED_SELECTOR}
        initial = {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}
        query |= {"resourceVersion": str(after)} if after else initial
        for event in self.events(f"{self._collection}?{urlencode(query)}"):
            kind = event["type"]
            metadata = event["object"]["metadata"]
            revision = int(metadata["resourceVersion"])
            if kind == "BOOKMARK":
                yield (
                    "SYNCED" if "k8s.io/initial-events-end" in metadata.get("annotations", {}) else kind,
                    revision,
                    None,
                )
            else:
                yield kind, revision, version(event["object"], kind == "DELETED")
