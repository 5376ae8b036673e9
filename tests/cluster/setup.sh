#!/usr/bin/env bash
# Installs what `make test-cluster` needs, on Debian 12, as root. Needs micromamba.
set -euo pipefail
TOOLS=${CLUSTER_TOOLS:-${XDG_CACHE_HOME:-~/.cache}/forwarder-cluster/tools}
PACKAGES=(buildah busybox-static containerd containernetworking-plugins debootstrap iproute2 jq openssl runc)

installed=$(dpkg-query -W -f '${db:Status-Status}\n' "${PACKAGES[@]}" 2>/dev/null | grep -cx installed || true)
if ((installed < ${#PACKAGES[@]})); then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${PACKAGES[@]}"
fi
if [[ ! -x $TOOLS/bin/kubelet || ! -x $TOOLS/bin/helm ]]; then
  micromamba create -y -q -p "$TOOLS" -c conda-forge \
    kubernetes-{server,node,client}=1.34.3 etcd kubernetes-helm=4.2.0
fi
