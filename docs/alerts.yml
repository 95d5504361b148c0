groups:
  - name: phaselog
    rules:
      - alert: ModelServerStalled
        expr: phaselog_stalled == 1
        for: 1m
        annotations:
          summary: "{{ $labels.source }} is stalled or wedged"
      - alert: ModelServerFailed
        expr: phaselog_failure_info == 1
        annotations:
          summary: "{{ $labels.source }} failed: {{ $labels.kind }}"
      - alert: ModelServerRestartLoop
        expr: phaselog_failed_starts >= 3
        annotations:
          summary: "{{ $labels.source }} failed {{ $value }} starts in a row"
      - alert: ModelServerNotReady
        expr: phaselog_ready == 0
        for: 1h
        annotations:
          summary: "{{ $labels.source }} has not served for an hour"
