# shellcheck shell=bash
# A real API server with no nodes, for checks of admission, and what node.sh shares with it. Sourced after lib.sh.
# shellcheck disable=SC2154  # $work is lib.sh's

kubernetes_version() { kube-apiserver --version | cut -d ' ' -f 2; }

start_cluster() {
    local gates=()
    if [[ $(kubernetes_version) == v1.3[45].* ]]; then
        gates=(--feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true)
    fi
    export KUBECONFIG=$work/kubeconfig KUBECACHEDIR=$work/kubectl HELM_CACHE_HOME=$work/helm
    make_certificate "$work/tls" IP:127.0.0.1
    echo 'test-token,admin,admin,system:masters' >"$work/tokens"
    background etcd etcd --data-dir "$work/etcd" --unsafe-no-fsync \
        --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
    background apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 \
        --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
        --tls-cert-file "$work/tls.crt" --tls-private-key-file "$work/tls.key" \
        --token-auth-file "$work/tokens" --service-cluster-ip-range 10.96.0.0/24 \
        --service-account-issuer https://localhost --service-account-key-file "$work/tls.crt" \
        --service-account-signing-key-file "$work/tls.key" "${gates[@]}"
    {
        kubectl config set-cluster test --server https://127.0.0.1:6443 --certificate-authority "$work/tls.crt"
        kubectl config set-credentials admin --token test-token
        kubectl config set-context test --cluster test --user admin --namespace cache
        kubectl config use-context test
    } >/dev/null
    eventually "the API server" kubectl get --raw /readyz
}

# define_kind GROUP VERSION KIND PLURAL SCOPE. It has no schema, so only an object's metadata is checked.
define_kind() {
    kubectl create --filename - <<END
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: $4.$1}
spec:
  group: $1
  scope: $5
  names: {kind: $3, plural: $4}
  versions:
    - {name: $2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
END
}
