rule_files: [../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'phaselog_stalled{source="llm"}', values: 0 0 1 1 1 }
      - { series: 'phaselog_failure_info{source="llm", kind="gpu_oom"}', values: _ _ _ _ 1 }
    alert_rule_test:
      - { eval_time: 2m, alertname: ModelServerStalled, exp_alerts: [] }
      - eval_time: 3m
        alertname: ModelServerStalled
        exp_alerts: [{ exp_labels: { source: llm }, exp_annotations: { summary: llm is stalled or wedged } }]
      - eval_time: 4m
        alertname: ModelServerFailed
        exp_alerts: [{ exp_labels: { source: llm, kind: gpu_oom }, exp_annotations: { summary: "llm failed: gpu_oom" } }]
