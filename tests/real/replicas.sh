#!/bin/bash
# Three replicas that share a bucket on MinIO.
# shellcheck source=tests/real/support/lib.sh
source "$(dirname "$0")/support/lib.sh"
prepare minio

unset "${!AWS_@}"
export AWS_ENDPOINT_URL=http://127.0.0.1:9100 AWS_ACCESS_KEY_ID=replicas AWS_SECRET_ACCESS_KEY=only-for-this-test
bucket=$AWS_ENDPOINT_URL/cache
one=http://127.0.0.1:8081 two=http://127.0.0.1:8082 three=http://127.0.0.1:8083

s3() {
    get --aws-sigv4 aws:amz:us-east-1:s3 --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
        --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$@"
}

start_minio() {
    background minio env MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off \
        MINIO_ROOT_USER="$AWS_ACCESS_KEY_ID" MINIO_ROOT_PASSWORD="$AWS_SECRET_ACCESS_KEY" \
        minio server --address "${AWS_ENDPOINT_URL#http://}" "$work/minio"
    minio_pid=$pid
    eventually MinIO s3 "$AWS_ENDPOINT_URL/"
}

# build PLATFORM SEED: the factory's disk for PLATFORM becomes a new build, which is also kept as $work/build-SEED.
# A transfer under way goes on with the old file.
build() {
    name=${asset/openstack/$1}
    small_disk "$2" | pack >"$work/build-$2"
    rm -f "$work/factory$name"
    publish "$name" <"$work/build-$2"
}

await_sharing() { eventually "$1 to reach the bucket" s3 "$bucket/site/names$1.json"; }

# serves REPLICA NAME ORIGINAL
serves() { get "$1$2" | cmp - "$3"; }

check_one_fetch_serves_all() {
    build openstack 1
    download_as MISS "$one$name" "$work/build-1"
    await_sharing "$name"
    close_factory
    download "$two$name" "$work/build-1"
    download "$three$name" "$work/build-1"
    open_factory
    passed "what one replica fetched, the others serve with the factory stopped"
}

has_fetches() { (($(fetches "$2") == $1)); }

check_a_race() {
    local first second replica winner shared
    hold_factory
    build nocloud 2
    serves "$one" "$name" "$work/build-2" &
    first=$!
    eventually "the first fetch" has_fetches 1 "$name"
    build nocloud 3
    serves "$two" "$name" "$work/build-3" &
    second=$!
    eventually "the second fetch" has_fetches 2 "$name"
    release_factory
    wait $first || fail "the first replica's client did not get the build that it began"
    wait $second || fail "the second replica's client did not get the build that it began"

    await_sharing "$name"
    shared=$(get "$three$name" | digest)
    winner=$work/build-2
    [[ $shared == "$(digest "$winner")" ]] || winner=$work/build-3
    for replica in "$one" "$two" "$three"; do
        eventually "$replica to settle on the shared build" serves "$replica" "$name" "$winner"
        download "$replica${name%.xz}" <(xz --decompress <"$winner")
    done
    same "$(fetches "$name")" 2 "fetches from the factory"
    passed "two replicas that fetched different builds settle on one, and so do their views"
}

# check_hits_and_a_miss PLATFORM SEED REPLICA
check_hits_and_a_miss() {
    local replica
    for replica in "$one" "$two" "$three"; do
        download_as HIT "$replica$asset" "$work/build-1"
    done
    build "$1" "$2"
    download_as MISS "$3$name" "$work/build-$2"
}

check_an_outage() {
    kill -STOP "$minio_pid"
    check_hits_and_a_miss aws 4 "$one"
    local while_silent=$name
    kill -KILL "$minio_pid"
    stop "$minio_pid" 2>/dev/null || true
    check_hits_and_a_miss metal 5 "$two"
    passed "a silent MinIO and a stopped one lose no hit and fail no miss"

    close_factory
    start_minio
    await_sharing "$while_silent"
    await_sharing "$name"
    download "$three$while_silent" "$work/build-4"
    download "$three$name" "$work/build-5"
    passed "what was fetched during the outage is shared afterwards"
}

start_minio
s3 --request PUT "$bucket"
open_factory
for url in "$one" "$two" "$three"; do
    background "replica-${url##*:}" "$CACHE_BIN" serve --listen "${url#http://}" --data-dir "$work/data-${url##*:}" \
        --upstream "$factory" --shared-store s3://cache/site
    eventually "the replica at $url" answers 200 "$url/readyz"
done
check_one_fetch_serves_all
check_a_race
check_an_outage
