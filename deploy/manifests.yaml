# Rendered from deploy/chart by deploy/render-manifests.sh.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "talos-image-cache"
  labels:
    app.kubernetes.io/name: "talos-image-cache"
    app.kubernetes.io/version: "0.1.0"
data:
  config.yaml: |
    max_size: 8704MiB
---
apiVersion: v1
kind: Service
metadata:
  name: "talos-image-cache"
  labels:
    app.kubernetes.io/name: "talos-image-cache"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: cache
spec:
  type: ClusterIP
  # Two pods can hold different builds of one URL, even with one replica during a rollout,
  # and a client that reads by ranges must not mix them.
  sessionAffinity: ClientIP
  selector:
    app.kubernetes.io/name: "talos-image-cache"
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: v1
kind: Service
metadata:
  name: talos-image-cache-ops
  labels:
    app.kubernetes.io/name: "talos-image-cache"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: ops
spec:
  # The status page is most wanted while the seeds are still arriving.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: "talos-image-cache"
  ports:
    - name: ops
      port: 8081
      targetPort: ops
---
apiVersion: v1
kind: Service
metadata:
  name: talos-image-cache-peers
  labels:
    app.kubernetes.io/name: "talos-image-cache"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: peers
spec:
  clusterIP: None
  # Pods must find each other while they seed, and a pod that drains still holds what its successor needs.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: "talos-image-cache"
  ports:
    - name: peers
      port: 8080
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "talos-image-cache"
  labels:
    app.kubernetes.io/name: "talos-image-cache"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: "talos-image-cache"
  # The factory can take 20 minutes to build one seed.
  progressDeadlineSeconds: 3600
  strategy:
    # The old pod serves until the new one is seeded.
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: talos-image-cache
        app.kubernetes.io/version: 0.1.0
      annotations:
        checksum/config: "6a5cc2613022eaacd267e97c86ae58afaeb1af8214e7c454d4529504912e0022"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Covers preStop, TALOS_IMAGE_CACHE_DRAIN_TIMEOUT and 5 s to exit.
      terminationGracePeriodSeconds: 610
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: serve
          command:
            - sh
            - -c
            - |
              export peers=talos-image-cache-peers.$(CACHE_NAMESPACE).svc
              timeout 15 sh -c 'until getent ahosts "$peers" | grep -qwF "$CACHE_POD_IP"; do sleep 0.2; done' ||
                echo "starting although DNS does not list this pod under $peers" >&2
              exec talos-image-cache "$@"
            - sh
          args:
            - serve
            - --listen=0.0.0.0:8080
            - --ops-listen=0.0.0.0:8081
          image: "localhost/talos-image-cache:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            # As variables, these also reach commands run by `kubectl exec`.
            - name: TALOS_IMAGE_CACHE_CONFIG
              value: /config/config.yaml
            - name: TALOS_IMAGE_CACHE_DATA_DIR
              value: /data
            - name: TALOS_IMAGE_CACHE_DRAIN_TIMEOUT
              value: "10m"
            - name: CACHE_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: CACHE_POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: TALOS_IMAGE_CACHE_PEERS
              value: http://talos-image-cache-peers.$(CACHE_NAMESPACE).svc:8080
            - name: TALOS_IMAGE_CACHE_STATUS_BASE_URL
              value: "http://talos-image-cache.$(CACHE_NAMESPACE).svc"
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: data
              mountPath: /data
            - name: config
              mountPath: /config
              readOnly: true
          ports:
            - name: http
              containerPort: 8080
            - name: ops
              containerPort: 8081
          startupProbe:
            failureThreshold: 300
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 1
          livenessProbe:
            failureThreshold: 6
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          readinessProbe:
            failureThreshold: 5
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # Connections keep arriving until every node has dropped the endpoint.
            preStop:
              exec:
                command: [sleep, "5"]
      volumes:
        - name: data
          emptyDir:
            sizeLimit: 10Gi
        - name: config
          configMap:
            name: "talos-image-cache"
