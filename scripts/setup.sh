#!/bin/bash
# Makes the virtual environment, and installs the system libraries that are missing.
# Usage: setup.sh VENV use|test [MORE SYSTEM PACKAGES]
set -euo pipefail
cd "$(dirname "$0")/.."
venv=$1 purpose=$2
shift 2

# A sourced ROS brings its own rclpy, built for the system's Python. The wheels must stay out.
if [ -n "${ROS_DISTRO:-}" ]; then
  python=/usr/bin/python3 extras=twin,model,formats,openpi venv_options=--system-site-packages
else
  python=${PYTHON:-python3} extras=all venv_options=
fi
if [ "$purpose" = test ]; then
  extras+=,dev
  command -v chromium chromium-browser google-chrome >/dev/null || set -- "$@" chromium
fi

missing=()
if command -v dpkg-query >/dev/null; then
  for package in libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri libopengl0 libusb-1.0-0 iproute2 "$@"; do
    [ "$(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
      missing+=("$package")
  done
  "$python" -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
fi
if [ ${#missing[@]} -gt 0 ]; then
  echo "Installing system packages with apt: ${missing[*]}"
  [ "$(id -u)" = 0 ] || sudo=sudo
  ${sudo:-} apt-get update -qq
  ${sudo:-} env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"
fi

wanted="$extras $PWD $(cat pyproject.toml constraints.txt | sha256sum)"
[ "$(cat "$venv/.installed-$purpose" 2>/dev/null)" = "$wanted" ] && exit
echo "Installing Python packages into $venv; this takes a few minutes, once"
[ -x "$venv/bin/pip" ] || "$python" -m venv $venv_options "$venv"
"$venv/bin/pip" install --quiet --no-compile --constraint constraints.txt \
  torch==2.13.0 --editable ".[$extras]"
# pip would compile on one core, other packages' tests too, and leave out our own source. Like pip,
# pass over the few files that are written for a newer Python.
"$venv/bin/python" -W ignore -m compileall -qq -j 0 -x '/tests/' \
  "$venv/lib" vitac_wm vitac_cli robot_bringup calibration ros2_ws/src || true
echo "$wanted" >"$venv/.installed-$purpose"
