"""Follows event files, metrics files and Ray Tune results inside this node's pods."""

from forwarder.sources.containers.volumes.supervisor import PodVolumes, VolumesConfig

__all__ = ["PodVolumes", "VolumesConfig"]
