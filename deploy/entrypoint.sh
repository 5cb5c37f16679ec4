#!/bin/sh
# Runs `knn` in the image. Its kernels were compiled for the builder's CPU. Another CPU compiles its own, so they
# are cached in a copy on the volume, where the next start finds them.
set -eu

if [ -z "${NUMBA_CACHE_DIR:-}" ]; then
  kernels="$KNN_DATA_DIR/.kernels-$(cat /opt/knn/build-id)"
  if [ ! -d "$kernels" ] && copy=$(mktemp -d "$kernels.XXXXXX" 2>/dev/null); then
    # Renamed atomically, so that a full disk or a second container never leaves half a copy.
    { cp -R /opt/knn/kernels/. "$copy" && mv -T "$copy" "$kernels"; } 2>/dev/null || rm -rf "$copy"
  fi
  [ -w "$kernels" ] || kernels=/opt/knn/kernels
  export NUMBA_CACHE_DIR="$kernels"
fi

exec knn "$@"
