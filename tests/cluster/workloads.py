"""Small busybox workloads."""


def shell_pod(cluster, name, script, *, labels=None, annotations=None, mounts=None, **spec):
    """`mounts` maps a path in the container to a volume's source, which may hold a `subPath`."""
    container = {
        "name": "main",
        "image": cluster.busybox,
        "command": ["sh", "-ec", script],
        "volumeMounts": [],
    }
    volumes = []
    for number, (path, source) in enumerate((mounts or {}).items()):
        source = dict(source)
        mount = {"name": f"v{number}", "mountPath": path, "subPath": source.pop("subPath", "")}
        container["volumeMounts"].append(mount)
        volumes.append({"name": f"v{number}"} | source)
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels or {}, "annotations": annotations or {}},
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "containers": [container],
            "volumes": volumes,
        }
        | spec,
    }


def as_job(pod, **spec):
    metadata = {key: value for key, value in pod["metadata"].items() if key != "name"}
    template = {"metadata": metadata, "spec": pod["spec"]}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": pod["metadata"]["name"]},
        "spec": {"backoffLimit": 0, "template": template} | spec,
    }
