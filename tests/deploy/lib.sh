# shellcheck shell=bash
# Shared by the deployment checks. Leaves the caller in the repository's root.
set -euo pipefail

script=$(realpath "$0")
[[ -z ${CACHE_BIN:-} ]] || CACHE_BIN=$(realpath "$CACHE_BIN")
[[ -z ${CACHE_IMAGE:-} ]] || CACHE_IMAGE=$(realpath "$CACHE_IMAGE")
cd "$(dirname "$script")/../.."

schematic=ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515
asset=/image/$schematic/v1.13.6/openstack-amd64.raw.xz
factory=http://127.0.0.1:9000
# shellcheck disable=SC2034 # For the scripts.
default_image=localhost/talos-image-cache:$(sed -n 's/^appVersion: "\?\([^"]*\).*/\1/p' deploy/chart/Chart.yaml)
factory_options=()
started=()

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

passed() { echo "ok: $*"; }

same() { [[ $1 == "$2" ]] || fail "$3: got '$1', expected '$2'"; }

need() {
    for program; do
        command -v "$program" >/dev/null || fail "$program is not in PATH; install it and run this again"
    done
}

need_binary() { [[ -x ${CACHE_BIN:-} ]] || fail "set CACHE_BIN to a built talos-image-cache"; }

need_image() { [[ -f ${CACHE_IMAGE:-} ]] || fail "set CACHE_IMAGE to an archive that tests/deploy/image.sh wrote"; }

# keep_images_in DIRECTORY: for buildah and podman. vfs needs nothing of the file system below it.
keep_images_in() {
    export CONTAINERS_STORAGE_CONF=$1/storage.conf TMPDIR=$1 BUILDAH_ISOLATION=chroot
    printf '[storage]\ndriver = "vfs"\ngraphroot = "%s"\nrunroot = "%s"\n' "$1/images" "$1/run" >"$CONTAINERS_STORAGE_CONF"
}

# Runs the script again where there is only loopback: fixed ports are free, and nothing can dial out.
isolate() {
    need unshare ip
    [[ ${ISOLATED:-} == "$script" ]] || ISOLATED=$script exec unshare --net "$script" "$@"
    ip link set lo up
}

# Makes $work. On exit, runs the caller's `tidy` if it has one, ends what `background` started, and removes $work.
begin() {
    work=$(mktemp -d)
    trap finish EXIT
}

finish() {
    local status=$? pid log
    set +e
    if declare -F tidy >/dev/null; then tidy; fi
    for pid in "${started[@]}"; do
        kill -KILL "$pid"
        wait "$pid"
    done 2>/dev/null
    if ((status)); then
        for log in "$work"/*.log; do [[ -s $log ]] && tail --verbose --lines 15 "$log" >&2; done
    fi
    rm -rf --one-file-system "$work"
    exit "$status"
}

# background NAME COMMAND...: its output goes to $work/NAME.log and its ID to $pid.
background() {
    "${@:2}" >"$work/$1.log" 2>&1 &
    pid=$!
    started+=("$pid")
}

# Asks a background process to stop, and returns its status.
stop() {
    local index
    for index in "${!started[@]}"; do
        [[ ${started[index]} != "$1" ]] || unset "started[index]"
    done
    kill "$1"
    wait "$1"
}

# eventually WHAT COMMAND...
eventually() {
    local deadline=$((SECONDS + 120))
    until "${@:2}" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "gave up waiting for $1"
        sleep 0.1
    done
}

status_of() { curl --silent --max-time 60 --output /dev/null --write-out '%{http_code}' "$@" || true; }

answers() { [[ $(status_of "${@:2}") == "$1" ]]; }

# make_certificate PATH NAMES: writes PATH.key and PATH.crt, which signs itself.
make_certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj "/CN=${1##*/}" \
        -addext "subjectAltName=$2" -keyout "$1.key" -out "$1.crt" 2>"$work/openssl.log"
}

# Serves $work/factory, with the disk read from stdin packed as $asset.
start_factory() {
    mkdir -p "$(dirname "$work/factory$asset")"
    xz -0 -T2 >"$work/factory$asset"
    background factory python3 tests/deploy/factory.py "$work/factory" "$factory" "${factory_options[@]}"
    eventually "the stand-in factory" curl --silent --insecure "$factory/"
}

# noise SEED MIB: incompressible, and the same every time.
noise() { python3 -c "import random, sys; sys.stdout.buffer.write(random.Random($1).randbytes($2 << 20))"; }
