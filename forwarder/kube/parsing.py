"""Turns the API server's pod into the little of it that is kept."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from forwarder.kube.api import Object
from forwarder.kube.pods import Container, Exit, Mount, Owner, Pod, Volume
from forwarder.model.times import SECOND, parse_time

_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
_STATIC_UID = re.compile(r"[0-9a-f]{32}")  # never a real UID, so it cannot name another's pod
_KEPT_EXITS = 16
_LONGEST_MESSAGE = 1024
_LONGEST_PATH = 4096
_NOT_WRITABLE = {"secret", "configMap", "projected", "downwardAPI", "image"}
_QUANTITY = re.compile(r"([+-]?[\d.]+(?:[eE][+-]?\d+)?)([KMGTPE]i|[numkMGTPE])?")
_SCALES = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "k": 1e3, "Ki": 1024.0}
for _power, _letter in enumerate("MGTPE", 2):
    _SCALES |= {_letter: 1000.0**_power, f"{_letter}i": 1024.0**_power}
_RENDEZVOUS = re.compile(r"MASTER_ADDR|WORLD_SIZE|TF_CONFIG|PET_NNODES|--(?:nnodes|node.rank)")
_VARIABLE = re.compile(r"\$\$|\$\(([^)]*)\)")
_FIELD_PATH = re.compile(r"(\w+)\.(\w+)(?:\['(.*)'\])?")


def parse_quantity(text: str | float) -> float | None:
    """Reads a Kubernetes quantity: `500m` is 0.5, and `1Gi` is 2**30."""
    match = _QUANTITY.fullmatch(str(text))
    try:
        return float(match[1]) * _SCALES.get(match[2], 1.0) if match else None
    except ValueError:
        return None


def controller_of(found: Object) -> Owner | None:
    references = found["metadata"].get("ownerReferences") or ()
    for reference in sorted(references, key=lambda each: not each.get("controller")):
        return Owner(
            api_version=reference.get("apiVersion", ""),
            kind=reference.get("kind", ""),
            name=reference.get("name", ""),
            uid=reference.get("uid", ""),
        )
    return None


def parse_pod(raw: Object, chosen: Sequence[str] = (), earlier: Pod | None = None) -> Pod:
    """Builds a `Pod`, with the annotations that match `chosen` and the exits `earlier` knew of."""
    metadata, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
    annotations = metadata.get("annotations") or {}
    wanted = {k: v for k, v in annotations.items() if any(fnmatchcase(k, g) for g in chosen)}
    mirror = annotations.get(_MIRROR_ANNOTATION, "")
    holding = {c.get("type"): c for c in status.get("conditions") or () if c["status"] == "True"}
    disruption = holding.get("DisruptionTarget", {})
    deadline = _time(metadata.get("deletionTimestamp"))
    asked = deadline and deadline - metadata.get("deletionGracePeriodSeconds", 0) * SECOND
    volumes = {each["name"]: _volume(each, metadata["name"]) for each in spec.get("volumes") or ()}
    volumes = {name: each for name, each in volumes.items() if each.kind not in _NOT_WRITABLE}
    owner = controller_of(raw)
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        node=spec.get("nodeName", ""),
        log_uid=mirror if _STATIC_UID.fullmatch(mirror) else metadata["uid"],
        labels=metadata.get("labels") or {},
        annotations={k: v for k, v in annotations.items() if k.startswith("forwarder/")} | wanted,
        chosen_annotations=wanted,
        containers=_containers(raw, volumes, earlier.containers if earlier else {}),
        volumes=volumes,
        hostname=spec.get("hostname", ""),
        host_network=bool(spec.get("hostNetwork")),
        restart_policy=spec.get("restartPolicy", "Always"),
        phase=status.get("phase", ""),
        reason=status.get("reason", ""),
        message=status.get("message", "")[:_LONGEST_MESSAGE],
        disruption=disruption.get("reason", ""),
        disruption_message=disruption.get("message", "")[:_LONGEST_MESSAGE],
        deletion_ns=(earlier and earlier.deletion_ns) or asked,
        start_ns=_time(status.get("startTime") or metadata.get("creationTimestamp")),
        terminating=bool(metadata.get("deletionTimestamp")),
        owners=(owner,) if owner else (),
        has_peers=bool(spec.get("subdomain")) or _names_peers(spec),
    )


def _names_peers(spec: Object) -> bool:
    words = (
        word if isinstance(word, str) else word.get("name", "")
        for container in spec.get("containers") or ()
        for key in ("command", "args", "env")
        for word in container.get(key) or ()
    )
    return any(map(_RENDEZVOUS.search, words))


def _time(text: str | None) -> int:
    return parse_time(text or "") or 0


def _volume(raw: Object, pod_name: str) -> Volume:
    kind = next((key for key in raw if key != "name"), "emptyDir")
    details = raw.get(kind) or {}
    if kind == "emptyDir":
        return Volume(kind=kind, is_mount=bool(details.get("medium")))
    if kind == "hostPath":
        return Volume(kind=kind, source=details.get("path", ""))
    if kind == "persistentVolumeClaim":
        return Volume(kind=kind, source=details.get("claimName", ""), is_mount=True)
    if kind == "ephemeral":
        return Volume(kind=kind, source=f"{pod_name}-{raw['name']}", is_mount=True)
    identity = {key: value for key, value in details.items() if key != "readOnly"}
    return Volume(kind=kind, source=repr(sorted(identity.items())), is_mount=True)


def _containers(
    raw: Object, volumes: Mapping[str, Volume], earlier: Mapping[str, Container]
) -> dict[str, Container]:
    spec, status = raw.get("spec") or {}, raw.get("status") or {}
    containers = {}
    for group in ("container", "initContainer", "ephemeralContainer"):
        states = {each["name"]: each for each in status.get(f"{group}Statuses") or ()}
        for each in spec.get(f"{group}s") or ():
            name, resources = each["name"], each.get("resources") or {}
            state = states.get(name, {})
            containers[name] = Container(
                name=name,
                init=group != "container",
                sidecar=group == "initContainer" and each.get("restartPolicy") == "Always",
                image=each.get("image", ""),
                id=_bare_id(state),
                running="running" in (state.get("state") or {}),
                restarts=state.get("restartCount", 0),
                exits=_exits(state, earlier[name].exits if name in earlier else {}),
                requests=_quantities(resources.get("requests") or {}),
                limits=_quantities(resources.get("limits") or {}),
                mounts=tuple(
                    _mount(mount, each, raw)
                    for mount in each.get("volumeMounts") or ()
                    if mount["name"] in volumes
                ),
                working_dir=each.get("workingDir", ""),
            )
    return containers


def _quantities(texts: Mapping[str, str]) -> dict[str, float]:
    return {name: n for name, text in texts.items() if (n := parse_quantity(text)) is not None}


def _bare_id(state: Object) -> str:
    return str(state.get("containerID", "")).rpartition("://")[2]


def _exits(status: Object, earlier: Mapping[int, Exit]) -> dict[int, Exit]:
    latest, state = status.get("restartCount", 0), status.get("state") or {}
    ended = {}
    if last := (status.get("lastState") or {}).get("terminated"):
        # While it waits to restart, the count has not grown yet: the last state is the latest.
        is_latest = "waiting" in state and _bare_id(last) in (_bare_id(status), "")
        ended[latest if is_latest else latest - 1] = last
    if "terminated" in state:
        ended[latest] = state["terminated"]
    exits = dict(earlier)
    for instance, end in ended.items():
        # With no id it is the kubelet's guess about a container that it can no longer find.
        if instance >= 0 and (_bare_id(end) or instance not in exits):
            exits[instance] = Exit(
                code=end.get("exitCode", 0),
                reason=end.get("reason", ""),
                message=end.get("message", "")[:_LONGEST_MESSAGE],
                container_id=_bare_id(end),
                finished_ns=_time(end.get("finishedAt")),
            )
    return dict(sorted(exits.items())[-_KEPT_EXITS:])


def _mount(raw: Object, container: Object, pod: Object) -> Mount:
    sub_path = raw.get("subPath", "")
    if expression := raw.get("subPathExpr"):
        sub_path = _expand(expression, _environment(container, pod))
    return Mount(volume=raw["name"], path=raw["mountPath"], sub_path=sub_path)


def _environment(container: Object, pod: Object) -> dict[str, str | None]:
    """The values that the pod's own spec gives. Those from Secrets and ConfigMaps are None."""
    values: dict[str, str | None] = {}
    for variable in container.get("env") or ():
        if source := variable.get("valueFrom"):
            values[variable["name"]] = _field(pod, source.get("fieldRef", {}).get("fieldPath", ""))
        else:
            values[variable["name"]] = _expand(variable.get("value", ""), values)
    return values


def _field(pod: Object, path: str) -> str | None:
    if not (match := _FIELD_PATH.fullmatch(path)):
        return None
    value: Any = (pod.get(match[1]) or {}).get(match[2])
    if match[3] is not None:
        value = (value or {}).get(match[3])
    return value if isinstance(value, str) and len(value) <= _LONGEST_PATH else None


def _expand(text: str, values: Mapping[str, str | None]) -> str | None:
    # Variables may refer to earlier ones, so without a limit they could double at every step.
    if len(text) > _LONGEST_PATH or any(
        values.get(match[1]) is None for match in _VARIABLE.finditer(text) if match[0] != "$$"
    ):
        return None
    expanded = _VARIABLE.sub(lambda m: "$" if m[0] == "$$" else values[m[1]] or "", text)
    return expanded if len(expanded) <= _LONGEST_PATH else None
