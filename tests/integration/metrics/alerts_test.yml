rule_files: [../../../daemon/metrics/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'tensorheap_client_bytes{client="leaker"}', values: 0+4096x60 }
      - { series: 'tensorheap_client_bytes{client="steady"}', values: 0+4096x5 20480x55 }
      - { series: 'tensorheap_heap_used_bytes{heap="host"}', values: 95x60 }
      - { series: 'tensorheap_heap_limit_bytes{heap="host"}', values: 100x60 }
      - { series: 'tensorheap_heap_used_bytes{heap="udmabuf"}', values: 50x60 }
      - { series: 'tensorheap_heap_limit_bytes{heap="udmabuf"}', values: 100x60 }
      - { series: 'tensorheap_service_callers{service="detect"}', values: 2x60 }
      - { series: 'tensorheap_service_workers{service="detect"}', values: 1x30 0x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: TensorheapServiceWithoutWorker
      - eval_time: 1h
        alertname: TensorheapServiceWithoutWorker
        exp_alerts:
          - exp_labels: { service: detect, severity: critical }
            exp_annotations: { summary: Callers of detect are waiting for a worker. }
      - eval_time: 1h
        alertname: TensorheapClientGrowing
        exp_alerts:
          - exp_labels: { client: leaker, severity: warning }
            exp_annotations: { summary: leaker only grows. Run `tensorheap leaks`. }
      - eval_time: 1h
        alertname: TensorheapHeapNearlyFull
        exp_alerts:
          - exp_labels: { heap: host, severity: warning }
            exp_annotations: { summary: host is over 90% full. Run `tensorheap leaks`. }
