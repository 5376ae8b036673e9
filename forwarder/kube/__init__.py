"""Pods, their owners and volumes, and Leases. Nothing here blocks a reader."""
