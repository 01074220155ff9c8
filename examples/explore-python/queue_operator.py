"""A kopf operator for `coracle explore` to examine. It knows nothing of Coracle.

A Queue has a Secret with a password, a ConfigMap with its settings, an optional dashboard, and a PersistentVolume.
The operator is correct, unless the environment variable BUG names a planted bug.
"""

import asyncio
import logging
import os
import re
import secrets
import sys
from datetime import UTC, datetime
from typing import Any, cast

import aiohttp
import kopf

BUGS = (
    "first-write-as-proof",
    "dropped-error",
    "repeated-write",
    "stale-cache",
    "delete-by-name",
    "missed-step",
    "never-turned-off",
    "bad-spec-sticks",
    "unwatched-child",
    "never-rests",
    "restart-changes",
)
BUG = os.environ.get("BUG")
if BUG and BUG not in BUGS:
    sys.exit(f"unknown BUG {BUG!r}: choose one of {', '.join(BUGS)}")

QUEUES = "queues.examples.coracle.dev"
GROUP_PATH = "/apis/examples.coracle.dev/v1"
FINALIZER = "examples.coracle.dev/volume"
NAME_LABEL = "examples.coracle.dev/queue"
NAMESPACE_LABEL = "examples.coracle.dev/queue-namespace"
# The uid tells a Queue's children from those of an earlier Queue of the same name.
UID_LABEL = "examples.coracle.dev/queue-uid"
BACKOFF_SECONDS = 1
REQUEST_ERRORS = (aiohttp.ClientError, TimeoutError)

Object = dict[str, Any]

logger = logging.getLogger("queue-operator")
session: aiohttp.ClientSession
# kopf handles a Queue and its children side by side, and two reconciles at once could each create a Secret.
reconcile_lock = asyncio.Lock()
# Only the bug restart-changes uses this set.
uids_with_password: set[str] = set()


# Handlers


@kopf.on.startup()
async def start(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.persistence.finalizer = FINALIZER
    settings.scanning.disabled = True
    settings.execution.default_backoff = BACKOFF_SECONDS
    settings.networking.error_backoffs = [BACKOFF_SECONDS] * 60
    settings.queueing.error_delays = [BACKOFF_SECONDS]
    connection = kopf.login_with_kubeconfig(settings=settings)
    if connection is None:
        raise kopf.PermanentError("KUBECONFIG is not set")
    global session
    connector = aiohttp.TCPConnector(ssl=connection.as_ssl_context())
    session = aiohttp.ClientSession(connection.server, connector=connector, headers=connection.as_http_headers())


@kopf.on.startup()
async def free_volumes(**_: Any) -> None:
    """Deletes the volumes of terminating Queues first. `resourceVersion=0` is cheap, but allows an old answer."""
    for queue in (await request("GET", f"{GROUP_PATH}/queues?resourceVersion=0"))["items"]:
        if "deletionTimestamp" in queue["metadata"]:
            await delete(volume_path(queue), queue)


@kopf.on.cleanup()
async def stop(**_: Any) -> None:
    await session.close()


@kopf.index("v1", "secrets", labels={UID_LABEL: kopf.PRESENT})
async def secret_cache(name: str | None, labels: kopf.Labels, **_: Any) -> dict[str, str | None]:
    return {labels[UID_LABEL]: name}


@kopf.on.event(QUEUES)
async def on_queue_event(event: kopf.RawEvent, body: kopf.Body, **arguments: Any) -> None:
    if BUG == "missed-step" and event["type"] == "DELETED":
        # BUG missed-step: only an operator that sees the deletion happen deletes the volume. The fix is the finalizer,
        # which keeps the Queue until `finalize` has succeeded.
        while True:
            try:
                return await delete(volume_path(dict(body)), dict(body))
            except REQUEST_ERRORS:
                await asyncio.sleep(BACKOFF_SECONDS)
    await reconcile_until_done(body["metadata"]["namespace"], body["metadata"]["name"], arguments["secret_cache"])


async def on_child_event(labels: kopf.Labels, **arguments: Any) -> None:
    await reconcile_until_done(labels[NAMESPACE_LABEL], labels[NAME_LABEL], arguments["secret_cache"])


for plural in ("configmaps", "persistentvolumes", "secrets"):
    if BUG == "unwatched-child" and plural == "configmaps":
        # BUG unwatched-child: nothing starts a reconcile when a ConfigMap is deleted. The fix is to watch every kind
        # that the operator creates.
        continue
    kopf.on.event("v1", plural, labels={NAME_LABEL: kopf.PRESENT})(on_child_event)


# kopf adds the finalizer unless the handler is optional, and calls the handler again after an error.
@kopf.on.delete(QUEUES, optional=BUG == "missed-step")
async def finalize(body: kopf.Body, **_: Any) -> None:
    async with reconcile_lock:
        try:
            await delete(volume_path(dict(body)), dict(body))
        except REQUEST_ERRORS as error:
            if BUG == "dropped-error":
                # BUG dropped-error: kopf removes the finalizer although the volume is still there.
                logger.warning("cannot delete the volume: %s", error)
            else:
                raise


# Reconciling


async def reconcile_until_done(namespace: str, name: str, cache: kopf.Index[str, str]) -> None:
    """Retries after errors, which kopf does not do for an event handler."""
    while True:
        try:
            async with reconcile_lock:
                # The event may be old, so the reconcile starts from what the API server has.
                queue = await get(f"{GROUP_PATH}/namespaces/{namespace}/queues/{name}")
                if queue and "deletionTimestamp" not in queue["metadata"]:
                    await reconcile(queue, cache)
            return
        except REQUEST_ERRORS as error:
            logger.warning("cannot reconcile %s/%s: %s", namespace, name, error)
            await asyncio.sleep(BACKOFF_SECONDS)


async def reconcile(queue: Object, cache: kopf.Index[str, str]) -> None:
    """Does whatever is left to do for a Queue. It is safe to stop this at any write and to run it again."""
    spec = queue["spec"]
    if BUG != "missed-step" and FINALIZER not in queue["metadata"].get("finalizers", []):
        # A volume that is created before kopf has added the finalizer could be left behind.
        return
    if BUG == "bad-spec-sticks" and queue.get("status", {}).get("phase") == "Failed":
        # BUG bad-spec-sticks: Failed is taken as final, so a corrected spec is never read. The fix is to validate the
        # spec in every reconcile, whatever the status says.
        return
    if not re.fullmatch(r"[0-9]+h", spec["retention"]):
        await set_phase(queue, "Failed", "spec.retention must look like 24h")
        return

    had_password = await ensure_password(queue, cache)
    # BUG first-write-as-proof: the Secret is taken as proof that the volume was created too, but the operator can stop
    # between the two writes. The fix is to check each child for itself.
    if not (BUG == "first-write-as-proof" and had_password):
        await apply(volume_path(queue), volume(queue))

    settings = {"partitions": str(spec["partitions"]), "retention": spec["retention"]}
    await apply(config_map_path(queue, "settings"), owned(queue, "ConfigMap") | {"data": settings})

    if spec.get("dashboard"):
        dashboard = {"title": f"Queue {queue['metadata']['name']}"}
        await apply(config_map_path(queue, "dashboard"), owned(queue, "ConfigMap") | {"data": dashboard})
    elif BUG == "never-turned-off":
        # BUG never-turned-off: not creating the dashboard is not enough, since an earlier spec may have asked for it.
        pass
    else:
        await delete(config_map_path(queue, "dashboard"), queue)
    await set_phase(queue, "Ready", "The children match the spec")


async def ensure_password(queue: Object, cache: kopf.Index[str, str]) -> bool:
    """Creates the Queue's one Secret, with a generated name, and returns whether it existed already."""
    uid = queue["metadata"]["uid"]
    path = f"/api/v1/namespaces/{queue['metadata']['namespace']}/secrets"
    names = list(cache.get(uid, []))
    # BUG stale-cache: the cache may not yet hold the Secret that the last reconcile created. The fix is to ask the API
    # server before creating one, or to give the child a fixed name.
    if not names and BUG != "stale-cache":
        listed = await request("GET", f"{path}?labelSelector={UID_LABEL}={uid}")
        names = [secret["metadata"]["name"] for secret in listed["items"]]

    password = {"stringData": {"password": secrets.token_urlsafe()}}
    if BUG == "restart-changes" and uid not in uids_with_password:
        # BUG restart-changes: only this process remembers that the Queue has a password, so each restart replaces the
        # one that clients use. The fix is to generate one only if the Secret is missing.
        for name in names:
            await request("PATCH", f"{path}/{name}", password, "application/merge-patch+json")
        uids_with_password.add(uid)
    if names:
        return True

    secret = owned(queue, "Secret") | password
    secret["metadata"]["generateName"] = f"{queue['metadata']['name']}-credentials-"
    try:
        await request("POST", path, secret)
    except REQUEST_ERRORS:
        if BUG == "repeated-write":
            # BUG repeated-write: a create that got no answer may have committed, and then this makes a second Secret.
            # The fix is to let the reconcile fail, since the next one looks before it creates.
            await request("POST", path, secret)
        else:
            raise
    kopf.info(kopf.Body(cast(kopf.RawBody, queue)), reason="PasswordGenerated", message="The Queue has a new password")
    return False


async def set_phase(queue: Object, phase: str, message: str) -> None:
    """Writes the status, unless it says this already."""
    metadata = queue["metadata"]
    old = queue.get("status", {})
    ready = "True" if phase == "Ready" else "False"
    times = [condition["lastTransitionTime"] for condition in old.get("conditions", []) if condition["status"] == ready]
    since = times[0] if times else datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    condition = {"type": "Ready", "status": ready, "reason": phase, "message": message, "lastTransitionTime": since}
    status = {"observedGeneration": metadata["generation"], "phase": phase, "conditions": [condition]}
    if BUG == "never-rests":
        # BUG never-rests: the count makes each status differ from the last, and each write of it starts another
        # reconcile. The fix is to keep such counts in metrics.
        status["reconciles"] = old.get("reconciles", 0) + 1
    if not contains(old, status):
        path = f"{GROUP_PATH}/namespaces/{metadata['namespace']}/queues/{metadata['name']}/status"
        patch = {"metadata": {"uid": metadata["uid"]}, "status": status}
        await request("PATCH", path, patch, "application/merge-patch+json")


# Children


def labelled(queue: Object, kind: str) -> Object:
    metadata = queue["metadata"]
    labels = {NAME_LABEL: metadata["name"], NAMESPACE_LABEL: metadata["namespace"], UID_LABEL: metadata["uid"]}
    return {"apiVersion": "v1", "kind": kind, "metadata": {"labels": labels}}


def owned(queue: Object, kind: str) -> Object:
    child = labelled(queue, kind)
    kopf.append_owner_reference(child, owner=kopf.Body(cast(kopf.RawBody, queue)))
    return child


def volume(queue: Object) -> Object:
    """A namespaced object cannot own a cluster-scoped one, so the garbage collector never deletes the volume."""
    folder = f"/var/queues/{queue['metadata']['namespace']}/{queue['metadata']['name']}"
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": folder}}
    return labelled(queue, "PersistentVolume") | {"spec": spec}


def volume_path(queue: Object) -> str:
    return f"/api/v1/persistentvolumes/{queue['metadata']['namespace']}.{queue['metadata']['name']}.messages"


def config_map_path(queue: Object, suffix: str) -> str:
    return f"/api/v1/namespaces/{queue['metadata']['namespace']}/configmaps/{queue['metadata']['name']}-{suffix}"


# Requests


async def apply(path: str, child: Object) -> None:
    """Creates or updates a child, unless it has the wanted content already."""
    child["metadata"]["name"] = path.rpartition("/")[2]
    if not contains(await get(path), child):
        await request("PATCH", f"{path}?fieldManager=queue-operator&force=true", child, "application/apply-patch+yaml")


async def delete(path: str, queue: Object) -> None:
    """Deletes a child, if it exists and belongs to this Queue."""
    child = await get(path)
    if child is None or "deletionTimestamp" in child["metadata"]:
        return
    if BUG == "delete-by-name":
        # BUG delete-by-name: `queue` may come from an old list, and the object with this name may belong to a newer
        # Queue. The fix is to check whose it is, and to delete only the uid that was checked.
        await request("DELETE", path)
    elif child["metadata"].get("labels", {}).get(UID_LABEL) == queue["metadata"]["uid"]:
        await request("DELETE", path, {"preconditions": {"uid": child["metadata"]["uid"]}})


def contains(live: Any, wanted: Any) -> bool:
    """Returns whether `live` has every field of `wanted`. It may have more, such as the API server's defaults."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        return all(contains(live.get(key), field) for key, field in wanted.items())
    return bool(live == wanted)


async def get(path: str) -> Object | None:
    try:
        return await request("GET", path)
    except aiohttp.ClientResponseError as error:
        if error.status == 404:
            return None
        raise


async def request(method: str, path: str, body: Object | None = None, content_type: str = "application/json") -> Object:
    """Sends one request. kopf has no client for handlers, and importing the `kubernetes` package slows each start."""
    async with session.request(method, path, json=body, headers={"Content-Type": content_type}) as response:
        response.raise_for_status()
        answer: Object = await response.json()
        return answer
