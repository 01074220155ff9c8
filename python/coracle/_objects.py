"""Applies objects, reads them and waits for them."""

import json
import os
from collections.abc import Callable, Mapping
from subprocess import PIPE, STDOUT, Popen
from typing import Any

from coracle._command import Commands, failure
from coracle._duration import Duration, to_argument


class _Secret(dict[str, Any]):
    """A Secret whose `repr` hides its data. pytest prints the arguments of a condition that raises, using `repr`."""

    def __repr__(self) -> str:
        return "<a Secret, whose data is hidden>"

    def __str__(self) -> str:
        return super().__repr__()


def _hide_secret(fields: dict[str, Any]) -> dict[str, Any]:
    return _Secret(fields) if fields.get("kind") == "Secret" and "metadata" in fields else fields


class Objects(Commands):
    """The methods that apply, read, delete and wait for objects."""

    def apply(self, manifests: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        """Applies one object, a YAML or JSON file, each such file directly in a folder, or a kustomization."""
        if isinstance(manifests, Mapping):
            self.apply_text(json.dumps(dict(manifests)))
        else:
            self._run("object", "apply", "--", os.fspath(manifests))

    def apply_text(self, manifests: str) -> None:
        """Applies YAML or JSON."""
        self._run("object", "apply", stdin=manifests)

    def get(self, reference: str) -> Any:
        """Reads an object, such as `deployment/web -n shop`, or a list, such as `pods -l app=web`."""
        return json.loads(self._run("object", "get", "--", reference))

    def delete(self, reference: str) -> None:
        """Deletes what `get` would read, without waiting for finalizers or grace periods."""
        self._run("object", "delete", "--", reference)

    def wait_for(self, reference: str, condition: Callable[[Any], object] = bool, *, timeout: Duration = 30) -> Any:
        """Waits until what `get` would read exists and meets `condition`, and returns it.

        A KeyError or an IndexError from the condition means "not yet". After `timeout`, the CoracleError shows the
        object, its recent events, why its pods are pending, and which requests of clients have failed.
        """
        __tracebackhide__ = True
        command = self._command("object", "watch", "--", reference, to_argument(timeout))
        with Popen(command, stdout=PIPE, stderr=STDOUT, encoding="utf-8") as watch:
            assert watch.stdout
            try:
                error_output = ""
                missing = None
                for line in watch.stdout:
                    if not line.startswith("{"):
                        error_output += line
                        continue
                    missing = None
                    try:
                        if condition(json.loads(line, object_hook=_hide_secret)):
                            return json.loads(line)
                    except LookupError as error:
                        missing = error
                raise failure(error_output, watch.wait()) from missing
            finally:
                watch.kill()

    def wait_for_deletion(self, reference: str, *, timeout: Duration = 30) -> None:
        """Waits until no object is left of those that `reference` names. Raises if there has never been one."""
        self._run("object", "wait-for-deletion", "--", reference, to_argument(timeout))
