#!/usr/bin/env bash
# Calls `flwr run` so that it contacts no other host and leaves no process behind.
# It may be given another app's folder, and a number of clients.
set -euo pipefail
app="$(cd "${1:-$(dirname "$0")}" && pwd)"
clients="${2:-5}"
port="${PORT:-39193}"

# Without this file in its home, Ray asks cloud metadata addresses who its provider is.
home="$(mktemp -d)"
echo '{}' >"$home/ray_bootstrap_config.yaml"
printf '[superlink.example]\naddress = "127.0.0.1:%s"\ninsecure = true\n' "$port" >"$home/config.toml"
export HOME="$home" FLWR_HOME="$home"
export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1 FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1
export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_ADDRESS=local
export RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO=0

# `flwr run` would start a SuperLink of its own, and leave it running.
flower-superlink --insecure --simulation --host 127.0.0.1 --port "$port" \
    --control-api-address 127.0.0.1:0 >"$home/superlink.log" 2>&1 &
superlink=$!
trap 'kill "$superlink" 2>/dev/null; wait; rm -rf "$home"' EXIT
until (: >"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do
    kill -0 "$superlink" 2>/dev/null || { cat "$home/superlink.log" >&2; exit 1; }
    sleep 0.2
done

flwr run "$app" example --stream --federation-config "num-supernodes=$clients client-resources-num-cpus=1"
