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
  - interval: 1m
    input_series:
      # One camera hangs, one waits for a subscriber, and a calibration is seldom sent.
      - { series: 'tensorheap_stream_sent_frames_total{stream="hung"}', values: 0+1800x20 36000x10 }
      - { series: 'tensorheap_stream_idle_seconds{stream="hung"}', values: 0x20 60+60x10 }
      - { series: 'tensorheap_stream_blocked_ratio{stream="hung"}', values: 0x31 }
      - { series: 'tensorheap_stream_sent_frames_total{stream="held"}', values: 0+1800x20 36000x10 }
      - { series: 'tensorheap_stream_idle_seconds{stream="held"}', values: 0x20 60+60x10 }
      - { series: 'tensorheap_stream_blocked_ratio{stream="held"}', values: 0x20 1x10 }
      - { series: 'tensorheap_stream_sent_frames_total{stream="calibration"}', values: 1x31 }
      - { series: 'tensorheap_stream_idle_seconds{stream="calibration"}', values: 0+60x31 }
      - { series: 'tensorheap_stream_blocked_ratio{stream="calibration"}', values: 0x31 }
      - { series: 'tensorheap_subscriber_stale_ratio{stream="s",subscriber="deep"}', values: 1x31 }
      - { series: 'tensorheap_subscriber_age_p50_seconds{stream="s",subscriber="deep"}', values: 0.145x31 }
      - { series: 'tensorheap_subscriber_stale_ratio{stream="s",subscriber="shallow"}', values: 0x31 }
      - { series: 'tensorheap_subscriber_age_p50_seconds{stream="s",subscriber="shallow"}', values: 0.145x31 }
    alert_rule_test:
      - eval_time: 15m
        alertname: TensorheapPublisherSilent
      - eval_time: 25m
        alertname: TensorheapPublisherSilent
        exp_alerts:
          - exp_labels: { stream: hung, severity: critical }
            exp_annotations: { summary: hung has stopped sending. Run `tensorheap graph`. }
      - eval_time: 25m
        alertname: TensorheapSubscriberStale
        exp_alerts:
          - exp_labels: { stream: s, subscriber: deep, severity: warning }
            exp_annotations: { summary: deep always reads old frames of s. }
