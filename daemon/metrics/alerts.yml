# Sample Prometheus alert rules for tensorheapd. They expect the scrape job to be named tensorheap.
groups:
  - name: tensorheap
    rules:
      - alert: TensorheapDown
        expr: up{job="tensorheap"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: tensorheapd does not answer. Run `tensorheap doctor`.

      - alert: TensorheapRestarting
        expr: increase(tensorheap_restarts_total[15m]) > 2
        labels: { severity: warning }
        annotations:
          summary: tensorheapd keeps restarting. Read its log.

      - alert: TensorheapConfigRefused
        expr: tensorheap_config_valid == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The configuration on disk is not the one in force. Run `tensorheap doctor`.

      - alert: TensorheapFdsRunningOut
        expr: tensorheap_fds / tensorheap_fds_limit > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: tensorheapd is short of file descriptors. Run `tensorheap clients`.

      - alert: TensorheapHeapNearlyFull
        expr: tensorheap_heap_used_bytes / tensorheap_heap_limit_bytes > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.heap }} is over 90% full. Run `tensorheap leaks`."

      - alert: TensorheapAllocationsFailing
        expr: increase(tensorheap_heap_failures_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.heap }} refuses allocations. Run `tensorheap watch --kind refused`."

      - alert: TensorheapClientGrowing
        expr: |
          tensorheap_client_bytes > tensorheap_client_bytes offset 15m
          and resets(tensorheap_client_bytes[15m]) == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.client }} only grows. Run `tensorheap leaks`."

      - alert: TensorheapSubscriberStuck
        expr: tensorheap_subscriber_oldest_held_seconds > 10
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subscriber }} does not release a frame of {{ $labels.stream }}."

      - alert: TensorheapFramesDropped
        expr: |
          rate(tensorheap_subscriber_dropped_frames_total[5m])
          > 0.1 * rate(tensorheap_subscriber_received_frames_total[5m])
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.subscriber }} cannot keep up with {{ $labels.stream }}."

      - alert: TensorheapPublisherSilent
        expr: |
          tensorheap_stream_idle_seconds > 10
          and increase(tensorheap_stream_sent_frames_total[1h]) > 100
          and tensorheap_stream_blocked_ratio < 0.5
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.stream }} has stopped sending. Run `tensorheap graph`."

      - alert: TensorheapSubscriberStale
        expr: tensorheap_subscriber_stale_ratio > 0.9 and tensorheap_subscriber_age_p50_seconds > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subscriber }} always reads old frames of {{ $labels.stream }}."

      - alert: TensorheapStreamWithoutPublisher
        expr: tensorheap_stream_subscribers > 0 and tensorheap_stream_publishers == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Subscribers of {{ $labels.stream }} are waiting for a publisher."

      - alert: TensorheapGroupLosingFrames
        expr: increase(tensorheap_stream_lost_frames_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A lossless group of {{ $labels.stream }} has lost frames. Its members are dying."

      - alert: TensorheapServiceWithoutWorker
        expr: tensorheap_service_callers > 0 and tensorheap_service_workers == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Callers of {{ $labels.service }} are waiting for a worker."

      - alert: TensorheapWorkerStuck
        expr: tensorheap_service_oldest_held_seconds > 10
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A worker of {{ $labels.service }} does not answer. Run `tensorheap leaks`."
