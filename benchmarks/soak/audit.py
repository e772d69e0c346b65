"""Turn on the API server's audit log, and read from it each pod's life and who removed it.

Unlike a watch or a series of lists, the log misses no pod, even across a restart of the API server.
"""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from benchmarks.soak.evidence import ApiCall, ApiLog, PodHistory, Span, Watch

_PODS = {"group": "", "resources": ["pods", "pods/status", "pods/eviction"]}
_SLICES = {"group": "discovery.k8s.io", "resources": ["endpointslices"]}
_WRITES = {"level": "RequestResponse", "resources": [_PODS, _SLICES]}
_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitManagedFields": True,
    "rules": [
        _WRITES | {"verbs": ["create", "delete"]},
        _WRITES | {"verbs": ["update", "patch"], "omitStages": ["RequestReceived"]},
        {"level": "Metadata", "resources": [_PODS, _SLICES], "verbs": ["watch"]},
    ],
}
# This skips the URL, which has the webhooks' secret path.
_FAILED_OPEN = re.compile(r'^W(\d{4} [\d:.]+) .* failing open (\S+): (?:.*Post "\S*": )?(.*)', re.M)
_WEBHOOK_TIMEOUT = 10
# The API server ends a watch at once if its resourceVersion is from before a restart.
_SHORTEST_WATCH = 3


@contextmanager
def logging_to(lab, folder: Path) -> Iterator[None]:
    """Restart the lab's API server so that it writes an audit log in `folder`."""
    (policy := folder / "audit-policy.json").write_text(json.dumps(_POLICY))
    lab.api_flags = [f"--audit-policy-file={policy}", f"--audit-log-path={folder}/audit.log"]
    lab.api_flags.append("--audit-log-maxsize=10000")
    lab.stop_api()
    lab.start_api()
    try:
        yield
    finally:
        lab.api_flags = []
        for log in (lab.api_server_log, *lab.state.glob("n?/kube*.log")):
            shutil.copy(log, folder / "-".join(log.relative_to(lab.state).parts))


def read(folder: Path, api_server_log: Path) -> ApiLog:
    """Read the audit log in `folder`, and the webhook errors in the API server's own log."""
    latest_stages = {}
    with (folder / "audit.log").open() as lines:
        # A line is cut short if the API server is killed while it writes.
        for line in (each[each.rfind('{"kind":"Event"') :] for each in lines):
            if line.endswith("}\n"):
                event = json.loads(line)
                latest_stages[event["auditID"]] = event
    log = _log_of(sorted(latest_stages.values(), key=lambda each: each["stageTimestamp"]))
    for stamp, webhook, error in _FAILED_OPEN.findall(api_server_log.read_text()):
        at = datetime.strptime(f"{datetime.now().year}{stamp}", "%Y%m%d %H:%M:%S.%f")
        log.webhook_errors.append((at.timestamp(), webhook, error))
    return log


def _log_of(events: list[dict]) -> ApiLog:
    """Sum up audit events, given the last stage of each request, in the order of those stages."""
    log, listed = ApiLog(), set()
    for event in events:
        found, at = event.get("responseObject") or {}, _time(event["stageTimestamp"])
        if event["verb"] == "watch":
            log.watches += _lasting_watch(event)
        elif event["objectRef"]["resource"] == "pods" and not _is_dry_run(event):
            _add_pod_event(log.pods, event, found, at)
            if event["user"].get("username", "").endswith(":node-controller"):
                log.marked_unready.append(at)
        elif found.get("kind") == "EndpointSlice" and found["metadata"]["name"].startswith("web-"):
            before, listed = listed, _ready_in(found)
            _add_endpoints(log, before, listed, at)
    return log


def _add_endpoints(log: ApiLog, before: set[str], after: set[str], at: float) -> None:
    for name in (before - after) & log.pods.keys():
        log.pods[name].unlisted_at = at
    if before and not after:
        log.no_endpoints.append(Span("the Service had no ready endpoint", at, at + 3600))
    elif after and not before and log.no_endpoints:
        log.no_endpoints[-1] = replace(log.no_endpoints[-1], end=at)


def _time(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def _is_dry_run(event: dict) -> bool:
    body = event.get("requestObject")
    options = body.get("deleteOptions", body) if isinstance(body, dict) else {}
    return "dryRun=" in event["requestURI"] or bool(options.get("dryRun"))


def _lasting_watch(event: dict) -> list[Watch]:
    at, stage = _time(event["requestReceivedTimestamp"]), event["stage"]
    has_lasted = _time(event["stageTimestamp"]) > at + _SHORTEST_WATCH
    if event.get("responseStatus", {}).get("code") != 200:
        return []
    if stage == "ResponseComplete" and not has_lasted:
        return []
    program = event.get("userAgent", "").partition("/")[0]
    url = urlsplit(event["requestURI"])
    selectors = [value for key, value in parse_qsl(url.query) if key.endswith("Selector")]
    return [Watch(program, event["sourceIPs"][0], " ".join([url.path, *selectors]), at)]


def _ready_in(endpoint_slice: dict) -> set[str]:
    ready = (each for each in endpoint_slice["endpoints"] or () if each["conditions"]["ready"])
    return {each["targetRef"]["name"] for each in ready if "targetRef" in each}


def _add_pod_event(pods: dict[str, PodHistory], event: dict, found: dict, at: float) -> None:
    target, name = event["objectRef"], event["objectRef"].get("name")
    if found.get("kind") == "Pod":
        name = found["metadata"]["name"]
        _update(pods.setdefault(name, PodHistory(name, at)), found)
    if name not in pods:
        return
    if target.get("subresource") == "eviction":
        pods[name].removals.append(_call("eviction", event))
    elif event["verb"] == "delete":
        pods[name].removals.append(_call("delete", event))
    elif event["verb"] == "create":
        pods[name].creation = _call("create", event)


def _call(verb: str, event: dict) -> ApiCall:
    at, code = _time(event["requestReceivedTimestamp"]), event.get("responseStatus", {}).get("code")
    ended_at = _time(event["stageTimestamp"]) if code else at + _WEBHOOK_TIMEOUT
    user = event["user"].get("username", "nobody")
    notes = event.get("annotations", {}).items()
    failed = sorted(webhook for key, webhook in notes if key.startswith("failed-open."))
    # The chart has three entries for such a delete, and an answer to any of them is enough.
    labels = (event.get("responseObject") or {}).get("metadata", {}).get("labels", {})
    is_at_work = labels.get("lameduck/state") in ("busy", "held", "unknown")
    entries = 3 if verb == "delete" and user.endswith("set-controller") and is_at_work else 1
    return ApiCall(verb, user, at, ended_at, code, failed[-1] if len(failed) >= entries else None)


def _update(history: PodHistory, pod: dict) -> None:
    meta, spec, status = pod["metadata"], pod["spec"], pod["status"]
    history.app = meta["labels"].get("app", "lameduck")
    history.node = spec.get("nodeName", history.node)
    history.ip = status.get("podIP", history.ip)
    hook = spec["containers"][0].get("lifecycle", {}).get("preStop", {})
    history.sleep = hook.get("sleep", {}).get("seconds", 0)
    if "deletionTimestamp" in meta and history.deleted_at is None:
        history.deleted_at = _time(meta["deletionTimestamp"]) - meta["deletionGracePeriodSeconds"]
    reasons = {each.get("reason") for each in status.get("conditions", ())}
    history.was_shut_down |= "TerminationByKubelet" in reasons
    for container in status.get("containerStatuses", ()):
        end = container["state"].get("terminated", {})
        history.has_run |= "running" in container["state"] or bool(end.get("startedAt"))
        history.restarts = max(history.restarts, container["restartCount"])
        if end.get("finishedAt") and status["phase"] in ("Succeeded", "Failed"):
            history.exited_at = _time(end["finishedAt"])
