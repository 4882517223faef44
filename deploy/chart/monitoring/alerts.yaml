groups:
  - name: talos-image-cache
    rules:
      - alert: TalosImageCacheDown
        expr: absent(up{job="talos-image-cache"}) or max without (instance, pod) (up{job="talos-image-cache"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the cache answers Prometheus.
          description: Machines that boot from it cannot get images. Read its log for why it stopped.

      # For a Service or load balancer that sends clients only to ready replicas. Leave it out if clients reach unready ones too.
      - alert: TalosImageCacheServiceEmpty
        expr: max without (instance, pod) (talos_image_cache_ready{job="talos-image-cache"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the cache is ready, so its Service has nothing behind it.
          description: Clients are refused, even for what is stored. /readyz on a pod names the seeds that it lacks.

      # An hour covers the factory's longest build and the download after it.
      - alert: TalosImageCacheNotReady
        expr: talos_image_cache_ready{job="talos-image-cache"} == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lacked a seed for an hour."
          description: /readyz names what is missing.

      - alert: TalosImageCacheServerErrors
        expr: |
          sum without (route, method, status, cache) (rate(talos_image_cache_requests_total{job="talos-image-cache", status=~"5.."}[10m]))
            / sum without (route, method, status, cache) (rate(talos_image_cache_requests_total{job="talos-image-cache"}[10m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answers {{ $value | humanizePercentage }} of requests with a 5xx."
          description: The body of each error names its cause.

      - alert: TalosImageCacheFillsFailing
        expr: increase(talos_image_cache_fills_total{job="talos-image-cache", result="failed"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps failing to fetch from upstream."
          description: What is stored is still served. The log's fill-retry lines give the reason.

      # A wrong password fails before a pod's first scrape, which no increase would show.
      - alert: TalosImageCacheSharedStoreFailing
        expr: |
          increase(talos_image_cache_shared_store_errors_total{job="talos-image-cache"}[30m]) > 2
            or (talos_image_cache_shared_store_errors_total{job="talos-image-cache"} > 0
              unless talos_image_cache_shared_store_errors_total{job="talos-image-cache"} offset 30m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the shared store."
          description: Replicas may serve different builds of one URL. The status page has the last error's cause.

      - alert: TalosImageCacheNotStoring
        expr: increase(talos_image_cache_fills_total{job="talos-image-cache", result="bypassed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} passes downloads through without storing them."
          description: The disk is full or read-only, or the quota has no room. Free the disk, unpin something or raise max_size.

      # A full store is normal, since eviction makes room. Pins are what it cannot evict.
      - alert: TalosImageCachePinsFillQuota
        expr: talos_image_cache_store_pinned_bytes{job="talos-image-cache"} / talos_image_cache_store_limit_bytes{job="talos-image-cache"} > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pins take {{ $value | humanizePercentage }} of the quota on {{ $labels.instance }}."
          description: Remove old versions or raise max_size before the next seed or import.

      - alert: TalosImageCacheDiskStalled
        expr: talos_image_cache_store_disk_stalled_seconds{job="talos-image-cache"} > 60
        labels: {severity: warning}
        annotations:
          summary: "A write to the disk of {{ $labels.instance }} has hung for {{ $value | humanizeDuration }}."
          description: Downloads that are being stored wait for it. Check the volume and its node.

      # Leases share 7/8 of the limit less 28 MiB (src/memory.rs), and clients are refused at 83% of that.
      - alert: TalosImageCacheMemoryTight
        expr: |
          talos_image_cache_memory_leased_bytes{job="talos-image-cache"}
            / clamp_min(talos_image_cache_memory_limit_bytes{job="talos-image-cache"} * 7 / 8 - 28 * 2^20, 24 * 2^20) > 0.7
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has leased {{ $value | humanizePercentage }} of the memory that it can."
          description: It is close to refusing connections. Raise the container's memory limit, or max_memory.

      - alert: TalosImageCacheDamage
        expr: increase(talos_image_cache_damaged_total{job="talos-image-cache"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found a damaged object."
          description: Run talos-image-cache verify and check the disk. An offline cache needs the object imported again.

      - alert: TalosImageCacheOfflineMisses
        expr: increase(talos_image_cache_offline_misses_total{job="talos-image-cache"}[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} is offline and was asked for something it lacks."
          description: talos-image-cache list --missed prints what to seed.

      - alert: TalosImageCacheLogDropped
        expr: increase(talos_image_cache_log_lines_dropped_total{job="talos-image-cache"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} is dropping log lines."
          description: Whatever reads its stdout is too slow. Transfers are unaffected, but reports will have gaps.
