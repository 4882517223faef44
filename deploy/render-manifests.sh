#!/bin/bash
# Prints the chart as plain manifests. Arguments go to `helm template`.
# After changing the chart: deploy/render-manifests.sh >deploy/manifests.yaml
set -euo pipefail

echo "# Rendered from deploy/chart by deploy/render-manifests.sh."
# With no namespace in them, the manifests go wherever `kubectl apply -n` says.
helm template talos-image-cache "$(dirname "$0")/chart" --skip-tests --namespace unset "$@" |
    sed -e '/^  namespace: "unset"$/d' -e '/^# Source: /d' -e '/^$/d'
