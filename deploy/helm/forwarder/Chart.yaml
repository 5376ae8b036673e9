apiVersion: v2
name: forwarder
description: A node agent for ML platforms, with intact container logs and training metrics without a sidecar
type: application
version: 1.0.0
appVersion: "1.0.0"
