#!/bin/bash
# seed and inspect give each image the verdict that `cosign verify` gives: for cosign's own signatures with a key, and for
# keyless ones under a root of the test's, in both forms.
# shellcheck source=tests/real/support/images.sh
source "$(dirname "$0")/support/images.sh"
prepare docker-registry crane cosign jq

issuer=https://issuer.invalid
subject=release@acme.invalid
root=$work/sigstore/trusted_root.json
policy=(--verify-images "$work/rules.json" --trusted-root "$root")
count=0

keyless() { python3 tests/real/support/keyless.py "$@"; }

# new_image REPOSITORY: sets $name and $image, which has its digest.
new_image() {
    name=$1:case$((++count))
    echo $count >"$work/payload"
    tar --create --file "$work/layer.tar" --directory "$work" payload
    image=$(crane append --oci-empty-base --new_layer "$work/layer.tar" --new_tag "$registry/$name" 2>"$work/crane.log")
}

# sign_with KEY FORM
sign_with() {
    cosign sign --yes --key "$work/$1.key" --use-signing-config=false --tlog-upload=false \
        "--new-bundle-format=$([[ $2 == bundle ]] && echo true || echo false)" "$image" 2>"$work/sign.log"
}

cosign_accepts() {
    local signer=(--key "$work/signer.pub" --insecure-ignore-tlog)
    [[ $name == keyed:* ]] || signer=(--trusted-root "$root" --certificate-oidc-issuer "$issuer" --certificate-identity "$subject")
    timeout 60 cosign verify "${signer[@]}" "$image" >"$work/cosign.log" 2>&1
}

# verdict WHAT WORD [CAUSE]: cosign, seed and inspect must agree, and say the same.
verdict() {
    local expected=1 status=0 store=$work/store-$count
    local seed=("$CACHE_BIN" seed "ghcr.io/$name" --data-dir "$store" --upstream "$factory" "${mirrored[@]}")
    [[ $2 != verified ]] || expected=0
    cosign_accepts || status=1
    same $status $expected "cosign's status for $1"

    status=0
    "${seed[@]}" "${policy[@]}" >"$work/seed.log" 2>&1 || status=$?
    same $status $expected "seed's status for $1"
    grep -qF "${3:-verified}" "$work/seed.log" || fail "seed does not name the cause for $1"
    same "$("$CACHE_BIN" list --json --data-dir "$store" | jq 'map(select(.pinned)) | length')" $((1 - expected)) "pins for $1"

    status=0
    "${seed[@]}" >"$work/seed.log" 2>&1
    "$CACHE_BIN" export -o "$work/case.tar" --data-dir "$store" >"$work/export.log" 2>&1
    "$CACHE_BIN" inspect "$work/case.tar" --json "${policy[@]}" >"$work/case.json" 2>"$work/inspect.log" || status=$?
    same "$status $(jq --raw-output '.summary[].signature' "$work/case.json")" "$expected $2" "inspect's verdict for $1"
}

# check_keyed FORM
check_keyed() {
    local signed suffix=
    [[ $1 == bundle ]] || suffix=.sig
    new_image keyed && sign_with signer "$1"
    verdict "a $1 by the key" verified
    signed=${image#*@}
    new_image keyed && crane copy "$registry/keyed:${signed/:/-}$suffix" "$registry/keyed:sha256-${image##*:}$suffix"
    verdict "a $1 of another digest" failed 'for another digest'
    new_image keyed && sign_with stranger "$1"
    verdict "a $1 by another key" failed 'another key'
    sign_with signer "$1"
    count=$((count + 1))
    verdict "a $1 by the key, beside another" verified
    new_image keyed && sign_with signer "$1" && keyless cut "$image" "$1"
    verdict "a $1 that is cut short" 'cannot verify' 'cut short'
    new_image keyless && sign_with signer "$1"
    verdict "a $1 by a key, for a keyless rule" failed 'the rule is keyless'
}

# check_keyless FORM
check_keyless() {
    local fault
    new_image keyless && keyless sign "$work/sigstore" "$image" "$1" $issuer $subject
    verdict "a keyless $1" verified
    new_image keyless && keyless sign "$work/sigstore" "$image" "$1" $issuer "not-$subject"
    verdict "a $1 by another identity" failed "another identity, \"not-$subject\""
    new_image keyless && keyless sign "$work/sigstore" "$image" "$1" $issuer/other $subject
    verdict "a $1 from another issuer" failed "issuer \"$issuer/other\""
    new_image keyless && keyless sign "$work/sigstore" "$image" "$1" $issuer $subject && keyless cut "$image" "$1"
    verdict "a keyless $1 that is cut short" 'cannot verify' 'cut short'
    for fault in 'other-digest=another digest' 'other-entry=log entry is wrong' 'forged-entry=log entry is wrong' \
        late-entry=certificate other-authority=certificate other-certificate-log=certificate; do
        new_image keyless && keyless sign "$work/sigstore" "$image" "$1" $issuer $subject "${fault%=*}"
        verdict "a keyless $1 with the fault ${fault%=*}" failed "${fault#*=}"
    done
}

open_registry
keyless root "$work/sigstore"
for key in signer stranger; do cosign generate-key-pair --output-key-prefix "$work/$key" 2>/dev/null; done
jq --null-input --rawfile key "$work/signer.pub" --arg issuer $issuer --arg subject $subject '{
    apiVersion: "v1alpha1", kind: "ImageVerificationConfig", rules: [
        {image: "ghcr.io/keyed", publicKey: {certificate: $key}},
        {image: "ghcr.io/keyless", keyless: {issuer: $issuer, subject: $subject}}]}' >"$work/rules.json"
new_image keyed
verdict "no signature" unsigned 'no signature'
for form in bundle legacy; do
    check_keyed $form
    check_keyless $form
done
new_image keyed && sign_with signer legacy && sign_with stranger bundle
verdict "a good .sig behind a bad bundle" failed 'another key'
passed "cosign, seed and inspect agree on $count images"
