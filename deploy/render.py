"""Writes the kustomize folders' resources.yaml and forwarder.yaml from the Helm chart.

Run it after changing the chart or a folder's values.yaml. It needs helm on PATH or in $HELM.
"""

import os
import re
import subprocess
from pathlib import Path

import yaml

DEPLOY = Path(__file__).parent
FOLDERS = sorted(path.parent for path in DEPLOY.glob("kustomize/*/values.yaml"))
# Kustomize sets the image, and cannot make a random token.
_SETTINGS = "image.repository=forwarder,http.existingSecret=forwarder-token"
_HEADER = "# Generated from the Helm chart by deploy/render.py.\n"
_NAMESPACE = """\
apiVersion: v1
kind: Namespace
metadata:
  name: forwarder
  labels:
    # The other levels forbid hostPath volumes.
    pod-security.kubernetes.io/enforce: privileged
"""


def render(folder: Path, helm: str) -> dict[str, str]:
    """The generated files of one folder, by name."""
    command = [helm, "template", "forwarder", DEPLOY / "helm" / "forwarder", "-n", "forwarder"]
    command += ["-f", folder / "values.yaml", "--set", _SETTINGS]
    output = subprocess.check_output(command, text=True)
    # The hash that kustomize puts in the ConfigMap's name does the checksum's job.
    output = re.sub(r"(?m)^(# Source: | +checksum/config: ).*\n", "", output)
    resources, config = [_NAMESPACE], ""
    for text in filter(str.strip, re.split(r"(?m)^---\n", output)):
        resource = yaml.safe_load(text)
        if resource["kind"] == "ConfigMap":
            config = resource["data"]["forwarder.yaml"]
        else:
            resources.append(text.strip() + "\n")
    return {"resources.yaml": _HEADER + "---\n".join(resources), "forwarder.yaml": _HEADER + config}


if __name__ == "__main__":
    for each in FOLDERS:
        for name, content in render(each, os.environ.get("HELM", "helm")).items():
            (each / name).write_text(content)
