#!/bin/sh
# Runs a command with only a loopback network and its own shared memory, so that its ROS traffic
# can meet neither a robot nor another run.
set -eu
[ "$(id -u)" = 0 ] || as_root=--map-root-user
exec unshare ${as_root:-} --net --ipc --mount sh -ec '
  PATH=$PATH:/usr/sbin:/sbin
  ip link set lo up
  mount -t tmpfs tmpfs /dev/shm
  export VITAC_ISOLATED=1
  exec "$@"' sh "$@"
