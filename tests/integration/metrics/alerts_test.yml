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
    alert_rule_test:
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
