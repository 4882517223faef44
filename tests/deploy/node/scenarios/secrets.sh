# shellcheck shell=bash
# Secrets that change under a running cache.
# shellcheck disable=SC2034,SC2154 # The variables are those of the libraries.

set_client_password() { set_secret generic users --from-literal "htpasswd=$(htpasswd -nbB worker "$1")"; }

# set_certificate NAME
set_certificate() {
    make_certificate "$work/$1" "DNS:${cache#http://}"
    set_secret tls certificate --cert "$work/$1.crt" --key "$work/$1.key"
}

set_upstream_login() { set_secret generic upstream --from-literal "credentials=cache:$1"; }

set_registry_login() { set_secret docker-registry registries --docker-server "$registry" --docker-username cache --docker-password "$1"; }

# demand_password PASSWORD: of the cache, by the factory and the registry. Both read their files again.
demand_password() {
    echo "cache:$1" >"$work/login"
    htpasswd -nbB cache "$1" >"$work/htpasswd"
}

# start_private_factory NAME: with a new certificate, which the Secret then holds.
start_private_factory() {
    make_certificate "$work/$1" "IP:$host"
    factory_options=(--tls "$work/$1" --login "$work/login")
    start_factory < <(noise 1 1)
    factory_pid=$pid
    set_secret generic roots --from-file "ca.crt=$work/$1.crt"
}

scenario_secrets() {
    local version pod began old=(--user worker:first) new=(--user worker:second)
    local stored=$cache${iso/v1.13.6/v1.13.1} tag=$cache/v2/registry.invalid/team/app/manifests
    factory=https://$host:9000
    start_registry
    for version in 1 2; do push_image "team/app:v$version"; done
    stop "$registry_pid" || true
    for version in 1 2 3; do publish_iso "${iso/v1.13.6/v1.13.$version}" "$version" 1; done
    demand_password first
    start_registry "auth: {htpasswd: {realm: private, path: $work/htpasswd}}"
    start_private_factory first-root
    set_client_password first
    set_certificate first
    set_upstream_login first
    set_registry_login first
    release --set "config.registry={registry.invalid=http://$registry},config.give_up_after=1s" \
        --set secrets.htpasswd=users,secrets.tls=certificate,secrets.upstreamAuth=upstream \
        --set secrets.upstreamCA=roots,secrets.registryAuth=registries
    settle
    pod=$(servers)
    same "$(status_of "${old[@]}" --cacert "$work/first.crt" "${stored/http/https}")" 200 "a download with the first Secrets"
    same "$(status_of "${old[@]}" "$tag/v1")" 200 "a pull with the first Secrets"

    demand_password second
    same "$(status_of "${old[@]}" "$cache${iso/v1.13.6/v1.13.2}") $(status_of "${old[@]}" "$tag/v2")" "502 502" "misses with stale logins"
    same "$(status_of "${new[@]}" "$stored")" 401 "the next password, too early"
    began=$SECONDS
    set_client_password second
    set_certificate second
    set_upstream_login second
    set_registry_login second
    eventually "the new password" answers 200 "${new[@]}" "$stored"
    same "$(status_of "${old[@]}" "$stored")" 401 "the old password"
    eventually "the new certificate" answers 200 "${new[@]}" --cacert "$work/second.crt" "${stored/http/https}"
    eventually "the new upstream login" answers 200 "${new[@]}" "$cache${iso/v1.13.6/v1.13.2}"
    eventually "the new registry login" answers 200 "${new[@]}" "$tag/v2"
    same "$(servers)" "$pod" "the pod"
    check_no_restarts
    passed "a running pod takes a new password file, certificate, upstream login and registry login within $((SECONDS - began)) s"

    stop "$factory_pid" || true
    start_private_factory second-root
    same "$(status_of "${new[@]}" "$cache${iso/v1.13.6/v1.13.3}")" 502 "a miss with the old root"
    restart
    settle
    same "$(status_of "${new[@]}" "$cache${iso/v1.13.6/v1.13.3}")" 200 "a miss with the new root"
    passed "a new upstream root takes effect with a rollout restart"
}

s3() {
    get --aws-sigv4 aws:amz:us-east-1:s3 --user replicas:only-for-this-test --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$@"
}

# Leaves the URL of an empty bucket, s3://images, in $bucket.
start_minio() {
    bucket=http://$host:9100/images
    background minio env MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off \
        MINIO_ROOT_USER=replicas MINIO_ROOT_PASSWORD=only-for-this-test minio server --address "$host:9100" "$work/minio"
    eventually MinIO s3 --request PUT "$bucket"
}

set_bucket_password() {
    set_secret generic s3 --from-literal "AWS_ENDPOINT=${bucket%/*}" --from-literal AWS_ALLOW_HTTP=true \
        --from-literal AWS_ACCESS_KEY_ID=replicas --from-literal "AWS_SECRET_ACCESS_KEY=$1"
}

has_bucket_errors() { (($(metric shared_store_errors_total "$ops/metrics") > 0)); }

scenario_bucket() {
    local cause
    start_factory < <(noise 1 1)
    start_minio
    set_bucket_password mistyped
    release --set "seed={$asset},sharedStore.url=s3://images/talos,sharedStore.secret=s3"
    settle
    eventually "shared_store_errors_total to count" has_bucket_errors
    cause=$(get "$ops/status.json" | jq --raw-output .shared_store.last_error)
    [[ $cause =~ privileges|403\ Forbidden|SignatureDoesNotMatch ]] || fail "the status does not give the bucket's refusal: $cause"
    serves_stored "$asset" "$cache$asset"
    passed "a wrong S3 password shows in shared_store_errors_total and the status"

    set_bucket_password only-for-this-test
    release
    settle
    eventually "the seed to reach the bucket" s3 "$bucket/talos/names$asset.json"
    # The operations Service can still have the old pod's address for a moment.
    same "$(metric shared_store_errors_total "http://$(servers ready .status.podIP):8081/metrics")" 0 "the bucket's errors with the right password"
    passed "the corrected Secret takes effect with a helm upgrade that changes no value"
}
