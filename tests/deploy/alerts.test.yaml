# Each alert is given an instance that must fire it ("bad") and a near miss that must not ("good").
rule_files: [../../deploy/chart/monitoring/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: down only when every replica is
    interval: 1m
    input_series:
      - {series: 'up{job="talos-image-cache", instance="a", pod="a"}', values: 0x30}
      - {series: 'up{job="talos-image-cache", instance="b", pod="b"}', values: 1x10 0x19}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 14m, exp_samples: []}
      - expr: count(ALERTS{alertname="TalosImageCacheDown", alertstate="firing", severity="critical"})
        eval_time: 17m
        exp_samples: [{labels: "{}", value: 1}]

  - name: down when there is no target at all
    interval: 1m
    input_series:
      - {series: 'up{job="other", instance="a"}', values: 1x10}
    promql_expr_test:
      - expr: count(ALERTS{alertname="TalosImageCacheDown", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: "{}", value: 1}]

  - name: a long seed is not an alert, an endless one is
    interval: 1m
    input_series:
      - {series: 'talos_image_cache_ready{job="talos-image-cache", instance="bad"}', values: 0x70}
      - {series: 'talos_image_cache_ready{job="talos-image-cache", instance="good"}', values: 0x45 1x24}
    promql_expr_test:
      - expr: &not-ready count by (instance) (ALERTS{alertname="TalosImageCacheNotReady", alertstate="firing"})
        eval_time: 40m
        exp_samples: []
      - expr: *not-ready
        eval_time: 65m
        exp_samples: &only-bad [{labels: '{instance="bad"}', value: 1}]

  - name: the Service is empty only when no replica is ready, and for longer than a restart
    interval: 1m
    input_series:
      - {series: 'talos_image_cache_ready{job="talos-image-cache", namespace="bad", instance="a", pod="a"}', values: 0x10}
      - {series: 'talos_image_cache_ready{job="talos-image-cache", namespace="bad", instance="b", pod="b"}', values: 1x2 0x7}
      - {series: 'talos_image_cache_ready{job="talos-image-cache", namespace="good", instance="c", pod="c"}', values: 0x10}
      - {series: 'talos_image_cache_ready{job="talos-image-cache", namespace="good", instance="d", pod="d"}', values: 1x10}
      - {series: 'talos_image_cache_ready{job="talos-image-cache", namespace="brief", instance="e", pod="e"}', values: 1x7 0x2}
    promql_expr_test:
      - expr: count by (namespace) (ALERTS{alertname="TalosImageCacheServiceEmpty", alertstate="firing", severity="critical"})
        eval_time: 10m
        exp_samples: [{labels: '{namespace="bad"}', value: 1}]

  - name: a bucket that keeps failing fires, and one error does not
    interval: 1m
    input_series:
      - {series: 'talos_image_cache_shared_store_errors_total{job="talos-image-cache", instance="bad"}', values: 0x35 1+1x9}
      - {series: 'talos_image_cache_shared_store_errors_total{job="talos-image-cache", instance="good"}', values: 0x35 1x9}
    promql_expr_test:
      - expr: &bucket count by (instance) (ALERTS{alertname="TalosImageCacheSharedStoreFailing", alertstate="firing"})
        eval_time: 45m
        exp_samples: *only-bad

  - name: a bucket that failed before the first scrape fires
    interval: 1m
    input_series:
      - {series: 'talos_image_cache_shared_store_errors_total{job="talos-image-cache", instance="bad"}', values: 2x40}
      - {series: 'talos_image_cache_shared_store_errors_total{job="talos-image-cache", instance="good"}', values: 0x40}
    promql_expr_test:
      - {expr: *bucket, eval_time: 5m, exp_samples: *only-bad}
      - {expr: *bucket, eval_time: 40m, exp_samples: []}

  - name: server errors count and client errors do not
    interval: 1m
    input_series:
      - {series: 'talos_image_cache_requests_total{job="talos-image-cache", instance="bad", status="200", cache="HIT"}', values: 0+90x30}
      - {series: 'talos_image_cache_requests_total{job="talos-image-cache", instance="bad", status="502", cache="MISS"}', values: 0+10x30}
      - {series: 'talos_image_cache_requests_total{job="talos-image-cache", instance="good", status="404", cache="MISS"}', values: 0+99x30}
      - {series: 'talos_image_cache_requests_total{job="talos-image-cache", instance="good", status="502", cache="MISS"}', values: 0+1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="TalosImageCacheServerErrors", alertstate="firing"})
        eval_time: 25m
        exp_samples: *only-bad
    alert_rule_test:
      - alertname: TalosImageCacheServerErrors
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: talos-image-cache, instance: bad}
            exp_annotations:
              summary: bad answers 10% of requests with a 5xx.
              description: The body of each error names its cause.

  - name: one failed fill is tolerated, one bypass is not
    interval: 1m
    input_series:
      - {series: 'talos_image_cache_fills_total{job="talos-image-cache", instance="bad", result="failed"}', values: 0x30 4x9}
      - {series: 'talos_image_cache_fills_total{job="talos-image-cache", instance="bad", result="bypassed"}', values: 0x30 1x9}
      - {series: 'talos_image_cache_fills_total{job="talos-image-cache", instance="good", result="failed"}', values: 0x30 1x9}
      - {series: 'talos_image_cache_fills_total{job="talos-image-cache", instance="good", result="refused"}', values: 0+5x40}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="TalosImageCacheFillsFailing", alertstate="firing"})
        eval_time: 35m
        exp_samples: *only-bad
      - expr: count by (instance) (ALERTS{alertname="TalosImageCacheNotStoring", alertstate="firing"})
        eval_time: 35m
        exp_samples: *only-bad

  - name: a full store matters only when it is full of pins
    interval: 1m
    input_series:
      - {series: 'talos_image_cache_store_limit_bytes{job="talos-image-cache", instance="bad"}', values: 100x20}
      - {series: 'talos_image_cache_store_pinned_bytes{job="talos-image-cache", instance="bad"}', values: 95x20}
      - {series: 'talos_image_cache_store_limit_bytes{job="talos-image-cache", instance="good"}', values: 100x20}
      - {series: 'talos_image_cache_store_bytes{job="talos-image-cache", instance="good"}', values: 100x20}
      - {series: 'talos_image_cache_store_pinned_bytes{job="talos-image-cache", instance="good"}', values: 85x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="TalosImageCachePinsFillQuota", alertstate="firing"})
        eval_time: 20m
        exp_samples: *only-bad

  - name: new damage, misses and dropped lines fire, and old ones do not
    interval: 1m
    input_series:
      - {series: 'talos_image_cache_damaged_total{job="talos-image-cache", instance="bad"}', values: &new 0x65 1x4}
      - {series: 'talos_image_cache_damaged_total{job="talos-image-cache", instance="good"}', values: &old 0 1x69}
      - {series: 'talos_image_cache_offline_misses_total{job="talos-image-cache", instance="bad"}', values: *new}
      - {series: 'talos_image_cache_offline_misses_total{job="talos-image-cache", instance="good"}', values: *old}
      - {series: 'talos_image_cache_log_lines_dropped_total{job="talos-image-cache", instance="bad"}', values: *new}
      - {series: 'talos_image_cache_log_lines_dropped_total{job="talos-image-cache", instance="good"}', values: *old}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="TalosImageCacheDamage", alertstate="firing"})
        eval_time: 70m
        exp_samples: *only-bad
      - expr: count by (instance) (ALERTS{alertname="TalosImageCacheOfflineMisses", alertstate="firing"})
        eval_time: 70m
        exp_samples: *only-bad
      - expr: count by (instance) (ALERTS{alertname="TalosImageCacheLogDropped", alertstate="firing"})
        eval_time: 70m
        exp_samples: *only-bad

  - name: a hung write fires, and slow ones do not
    interval: 1m
    input_series:
      - {series: 'talos_image_cache_store_disk_stalled_seconds{job="talos-image-cache", instance="bad"}', values: 0 10 70 130}
      - {series: 'talos_image_cache_store_disk_stalled_seconds{job="talos-image-cache", instance="good"}', values: 0 40 5 50}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="TalosImageCacheDiskStalled", alertstate="firing"})
        eval_time: 3m
        exp_samples: *only-bad

  - name: 66 MiB leased of a 128 MiB limit fires, and 58 MiB or a burst does not
    interval: 1m
    input_series:
      - {series: 'talos_image_cache_memory_limit_bytes{job="talos-image-cache", instance="bad"}', values: 134217728x20}
      - {series: 'talos_image_cache_memory_leased_bytes{job="talos-image-cache", instance="bad"}', values: 69206016x20}
      - {series: 'talos_image_cache_memory_limit_bytes{job="talos-image-cache", instance="good"}', values: 134217728x20}
      - {series: 'talos_image_cache_memory_leased_bytes{job="talos-image-cache", instance="good"}', values: 60817408x20}
      - {series: 'talos_image_cache_memory_limit_bytes{job="talos-image-cache", instance="burst"}', values: 134217728x20}
      - {series: 'talos_image_cache_memory_leased_bytes{job="talos-image-cache", instance="burst"}', values: 0x10 69206016x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="TalosImageCacheMemoryTight", alertstate="firing"})
        eval_time: 20m
        exp_samples: *only-bad
