#!/usr/bin/env bash
# build-image.sh TAG OUT.tar CONTEXT
#
# Builds CONTEXT/Dockerfile into an archive, with no daemon and no registry. Its base is Debian
# bookworm's Python, bootstrapped on first use. Layers are cached. Needs root; run one at a time.
set -euo pipefail
DIR=${XDG_CACHE_HOME:-~/.cache}/forwarder-cluster/build
BASE=localhost/python-base:test
tag=$1 out=$2 context=$3

b() { unshare --mount buildah --root "$DIR/storage" --runroot "$DIR/run" --storage-driver overlay "$@"; }

make_base() {
  local container
  rm -rf --one-file-system "$DIR/rootfs"
  unshare --mount debootstrap --variant=minbase \
    --include=python3,python3-pip,python3-venv,ca-certificates bookworm "$DIR/rootfs" >"$DIR/debootstrap.log"
  rm -rf "$DIR"/rootfs/{var/cache/apt/archives/*.deb,var/lib/apt/lists/*,usr/share/{doc,locale,man}}
  container=$(b from scratch)
  b add -q "$container" "$DIR/rootfs" /
  b config --env PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin --cmd python3 "$container"
  b commit -q --rm "$container" $BASE
  rm -rf --one-file-system "$DIR/rootfs"
}

mkdir -p "$DIR"
b inspect --type image $BASE >/dev/null 2>&1 || make_base

# The host's CA bundle and pip.conf are mounted for RUN steps only; they do not enter the image.
mounts=()
for file in /etc/ssl/certs/ca-certificates.crt /etc/pip.conf; do
  [[ ! -f $file ]] || mounts+=(-v "$file:$file:ro")
done
b bud --layers --pull-never --network host "${mounts[@]}" --build-arg BASE_IMAGE=$BASE -t "$tag" "$context"
rm -f "$out.part"
b push -q "$tag" "docker-archive:$out.part:$tag"
mv "$out.part" "$out"

# Earlier builds go. The layers that they share with this one stay.
b images --format '{{.Name}}:{{.Tag}}' | grep "^${tag%:*}:" | grep -vxF "$tag" | while read -r old; do
  b rmi "$old" >/dev/null
done || true
