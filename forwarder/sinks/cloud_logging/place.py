"""The project, location and cluster: from the config, or else from the metadata server."""

import http.client
import os
from contextlib import closing
from functools import cached_property

from forwarder.errors import describe
from forwarder.plugin import Retry
from forwarder.sinks.cloud_logging.config import CloudLoggingConfig

_TIMEOUT = 5.0


class Place:
    """Asks only for what is used. Raises `Retry` rather than file entries under a guess."""

    def __init__(self, config: CloudLoggingConfig) -> None:
        self._config = config

    @cached_property
    def project(self) -> str:
        return self._config.project or _ask("project", "project/project-id")

    @cached_property
    def location(self) -> str:
        return self._config.location or _ask(
            "location", "instance/attributes/cluster-location", "instance/zone"
        )

    @cached_property
    def cluster_name(self) -> str:
        return self._config.cluster_name or _ask("cluster_name", "instance/attributes/cluster-name")


def _ask(key: str, *paths: str) -> str:
    """The first of `paths` that has a value."""
    host = (
        os.environ.get("GCE_METADATA_HOST")
        or os.environ.get("GCE_METADATA_ROOT")
        or "metadata.google.internal"
    )
    trouble = "does not have it"
    try:
        for path in paths:
            with closing(http.client.HTTPConnection(host, timeout=_TIMEOUT)) as connection:
                headers = {"Metadata-Flavor": "Google"}
                connection.request("GET", f"/computeMetadata/v1/{path}", headers=headers)
                response = connection.getresponse()
                value = response.read(1024).decode(errors="replace").strip()
            if response.status not in (200, 404):
                trouble = f"answered {response.status}"
                break
            if response.status == 200 and response.getheader("Metadata-Flavor") != "Google":
                trouble = "is not Google's"
                break
            if response.status == 200 and value:
                return value.rpartition("/")[2]  # a zone comes as projects/NUMBER/zones/ZONE
    except (OSError, http.client.HTTPException) as error:
        trouble = f"cannot be reached ({describe(error)})"
    raise Retry(
        f"`{key}` is not set, and the metadata server at {host} {trouble}; "
        "outside GKE, set project, location and cluster_name"
    )
