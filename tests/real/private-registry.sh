#!/bin/bash
# A real registry with a self-signed certificate, whose password is rotated under a running cache.
# shellcheck source=tests/real/support/images.sh
source "$(dirname "$0")/support/images.sh"
prepare docker-registry skopeo crane jq openssl htpasswd

private=localhost:${registry#*:}

# guard_registry PASSWORD: restarts the registry with TLS and this password.
guard_registry() {
    stop "$registry_pid" || true
    htpasswd -cbB "$work/htpasswd" robot "$1" 2>/dev/null
    cat >"$work/registry.yaml" <<END
version: 0.1
storage: {filesystem: {rootdirectory: $work/registry}}
http: {addr: "$registry", tls: {certificate: $work/tls.crt, key: $work/tls.key}}
auth: {htpasswd: {realm: private, path: $work/htpasswd}}
END
    background registry docker-registry serve "$work/registry.yaml"
    registry_pid=$pid
    eventually "the registry" answers 401 --cacert "$work/tls.crt" "https://$private/v2/"
}

log_in() {
    skopeo login --authfile "$work/config.json" --tls-verify=false --username robot --password "$1" "$private" >/dev/null
}

image() { echo "docker://${cache#http://}/registry.invalid/team/app:v$1"; }
tag() { echo "$cache/v2/registry.invalid/team/app/manifests/v$1"; }

open_registry
for version in 1 2 3; do
    push_image "team/app:v$version" "${version}0" >"$work/push.log" 2>&1
    copy_image "docker://$registry/team/app:v$version" "$work/v$version"
done
# This has a common name and no other, and calls itself a CA.
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout "$work/tls.key" -out "$work/tls.crt" 2>"$work/openssl.log"
guard_registry old-secret
log_in old-secret
flags=(--registry "registry.invalid=https://$private" --registry-auth-file "$work/config.json" --give-up-after 500ms)

serve data "${flags[@]}"
[[ $(curl --silent "$(tag 1)") == *--upstream-ca-file* ]] || fail "an unknown certificate is not refused with advice"
stop_cache
serve data "${flags[@]}" --upstream-ca-file "$work/tls.crt"
check_copy "$(image 1)" v1
passed "a self-signed certificate is trusted once it is given"

guard_registry new-secret
same "$(status_of "$(tag 2)")" 502 "a pull with the old password"
log_in new-secret
eventually "the new password" answers 200 "$(tag 2)"
check_copy "$(image 2)" v2
passed "a rotated password is picked up"

truncate --size 20 "$work/config.json"
sleep 1
check_copy "$(image 3)" v3
eventually "a warning" grep -q 'keeping the last logins' "$work/cache.log"
if grep -q -e -secret "$work/cache.log"; then fail "the log shows a password"; fi
stop_cache
passed "a broken file leaves the last password in force"

# Before OpenSSL 3.2, this recipe writes X.509 v1.
openssl req -new -key "$work/tls.key" -subj /CN=localhost | openssl x509 -req -signkey "$work/tls.key" -out "$work/tls.crt" 2>"$work/openssl.log"
guard_registry new-secret
rm "$work/config.json"
log_in new-secret
serve fresh "${flags[@]}" --upstream-ca-file "$work/tls.crt"
check_copy "$(image 1)" v1
stop_cache
passed "a certificate from openssl x509 -req is trusted too"
