# shellcheck shell=bash
# A real API server with no nodes. Sourced after lib.sh.
# shellcheck disable=SC2154  # $work and $factory are lib.sh's

kubernetes_version() { kube-apiserver --version | cut -d ' ' -f 2; }

start_cluster() {
    local gates=()
    if [[ $(kubernetes_version) == v1.3[45].* ]]; then
        gates=(--feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true)
    fi
    export KUBECONFIG=$work/kubeconfig KUBECACHEDIR=$work/kubectl HELM_CACHE_HOME=$work/helm
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=localhost \
        -addext subjectAltName=IP:127.0.0.1 -keyout "$work/tls.key" -out "$work/tls.crt" 2>"$work/openssl.log"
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

restricted_namespace() {
    kubectl create namespace "$1"
    kubectl label namespace "$1" pod-security.kubernetes.io/{enforce,warn}=restricted
    kubectl create serviceaccount default --namespace "$1"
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

# All that the variants refer to.
furnish_cluster() {
    restricted_namespace cache
    restricted_namespace tenant
    define_kind monitoring.coreos.com v1 ServiceMonitor servicemonitors Namespaced
    define_kind monitoring.coreos.com v1 PrometheusRule prometheusrules Namespaced
    define_kind cilium.io v2 CiliumClusterwideNetworkPolicy ciliumclusterwidenetworkpolicies Cluster
    define_kind cdi.kubevirt.io v1beta1 DataVolume datavolumes Namespaced
    kubectl wait --for condition=Established customresourcedefinitions --all

    kubectl create secret generic users --from-literal "htpasswd=$(htpasswd -nbB worker sesame)"
    kubectl create secret generic account --from-literal username=worker --from-literal password=sesame
    kubectl create secret tls certificate --cert "$work/tls.crt" --key "$work/tls.key"
    kubectl create secret generic upstream --from-literal credentials=cache:sesame --from-file "ca.crt=$work/tls.crt"
    kubectl create secret docker-registry registries --docker-server ghcr.io --docker-username cache --docker-password sesame
    # The stand-in factory's log shows whether these reached the binary.
    kubectl create secret generic s3 --from-literal "AWS_ENDPOINT=$factory" --from-literal AWS_ALLOW_HTTP=true \
        --from-literal AWS_ACCESS_KEY_ID=cache --from-literal AWS_SECRET_ACCESS_KEY=sesame
}
