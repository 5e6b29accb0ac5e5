# promtool test rules rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 5m

tests:
  - name: a nightly is missing after 26 hours, whatever partial runs there were
    interval: 5m
    input_series:
      - {series: 'gpumatrix_last_run_timestamp_seconds{profile="nightly"}', values: 0+0x330}
      - {series: 'gpumatrix_last_run_timestamp_seconds{profile="nightly:partial"}', values: 0+300x330}
      - {series: 'gpumatrix_last_run_timestamp_seconds{profile="default"}', values: 0+0x330}
    alert_rule_test:
      - {alertname: GpumatrixNightlyMissing, eval_time: 25h, exp_alerts: []}
      - alertname: GpumatrixNightlyMissing
        eval_time: 27h
        exp_alerts:
          - exp_labels: {profile: nightly, severity: warning}
            exp_annotations: {summary: The last whole run of nightly ended 1d 3h 0m 0s ago.}

  - name: a nightly that never ran is missing too
    interval: 5m
    input_series:
      - {series: 'gpumatrix_last_run_timestamp_seconds{profile="nightly:simulated"}', values: 0+300x330}
    alert_rule_test:
      - {alertname: GpumatrixNightlyUnknown, eval_time: 25h, exp_alerts: []}
      - alertname: GpumatrixNightlyUnknown
        eval_time: 27h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: No whole run of a profile named nightly is known.}

  - name: each trouble alerts once, for whole real runs only, and only while it lasts
    interval: 5m
    input_series:
      - {series: 'gpumatrix_hardware_missing{profile="nightly", hardware="B200"}', values: 1 1 0}
      - {series: 'gpumatrix_hardware_missing{profile="nightly", hardware="H100"}', values: 0 0 0}
      - {series: 'gpumatrix_hardware_missing{profile="nightly:partial", hardware="L4"}', values: 1 1 1}
      - {series: 'gpumatrix_new_failures{profile="nightly", suite="unit", hardware="L4", job="a"}', values: 3 3 0}
      - {series: 'gpumatrix_new_failures{profile="nightly", suite="unit", hardware="L4", job="b"}', values: 3 3 0}
      - {series: 'gpumatrix_new_failures{profile="nightly:simulated", suite="unit", hardware="L4"}', values: 9 9 9}
      - {series: 'gpumatrix_run_verdict{profile="nightly", verdict="fail"}', values: 1 1 0}
      - {series: 'gpumatrix_run_verdict{profile="nightly", verdict="pass"}', values: 0 0 1}
      - {series: 'gpumatrix_run_verdict{profile="nightly:gate", verdict="fail"}', values: 1 1 1}
      - {series: 'gpumatrix_open_regressions{profile="nightly", hardware="H100"}', values: 2 2 0}
      - {series: 'gpumatrix_open_regressions{profile="nightly:simulated", hardware="H100"}', values: 5 5 5}
      - {series: 'gpumatrix_device_quarantined{profile="nightly", hardware="H100", device="box:3"}', values: 1 1 stale}
      - {series: 'gpumatrix_device_quarantined{profile="nightly:simulated", hardware="L4", device="x:0"}', values: 1 1 1}
      - {series: 'gpumatrix_stale_rule_tests{profile="nightly", rule="old", hardware="B200"}', values: 4 4 stale}
      - {series: 'up{job="gpumatrix"}', values: 0 0 0 1}
    alert_rule_test:
      - alertname: GpumatrixHardwareMissing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {profile: nightly, hardware: B200, severity: critical}
            exp_annotations: {summary: nightly tested nothing on B200.}
      - alertname: GpumatrixNewFailures
        eval_time: 5m
        exp_alerts:
          - exp_labels: {profile: nightly, suite: unit, hardware: L4, severity: critical}
            exp_annotations: {summary: "nightly: 3 newly failing in unit on L4."}
      - alertname: GpumatrixRunFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {profile: nightly, severity: warning}
            exp_annotations: {summary: The last run of nightly failed.}
      - alertname: GpumatrixSpeedRegression
        eval_time: 5m
        exp_alerts:
          - exp_labels: {profile: nightly, hardware: H100, severity: warning}
            exp_annotations: {summary: "nightly: 2 slower than their baseline on H100."}
      - alertname: GpumatrixBadCard
        eval_time: 5m
        exp_alerts:
          - exp_labels: {hardware: H100, device: "box:3", severity: critical}
            exp_annotations: {summary: "The H100 box:3 was quarantined."}
      - alertname: GpumatrixStaleRules
        eval_time: 5m
        exp_alerts:
          - exp_labels: {profile: nightly, rule: old, hardware: B200, severity: info}
            exp_annotations: {summary: "Rule old: 4 now passing on B200."}
      - {alertname: GpumatrixExporterDown, eval_time: 5m, exp_alerts: []}
      - alertname: GpumatrixExporterDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: gpumatrix, severity: warning}
            exp_annotations: {summary: "gpumatrix serve is down, or cannot read its store."}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 15m, exp_samples: [
          {labels: 'ALERTS{alertname="GpumatrixNightlyUnknown", alertstate="pending", severity="warning"}', value: 1}]}

  - name: each variant counts and alerts by itself
    interval: 5m
    input_series:
      - {series: 'gpumatrix_tests{profile="p", suite="a", hardware="L4", outcome="passed"}', values: "4"}
      - {series: 'gpumatrix_tests{profile="p", suite="a", variant="next", hardware="L4", outcome="passed"}', values: "1"}
      - {series: 'gpumatrix_tests{profile="p", suite="a", variant="next", hardware="L4", outcome="failed"}', values: "3"}
      - {series: 'gpumatrix_new_failures{profile="p", suite="a", hardware="L4"}', values: "1"}
      - {series: 'gpumatrix_new_failures{profile="p", suite="a", variant="next", hardware="L4"}', values: "3"}
      - {series: 'gpumatrix_open_regressions{profile="p", hardware="L4"}', values: "0"}
      - {series: 'gpumatrix_open_regressions{profile="p", variant="next", hardware="L4"}', values: "2"}
      - {series: 'gpumatrix_stale_rule_tests{profile="p", rule="old", variant="next", hardware="L4"}', values: "4"}
    promql_expr_test:
      - expr: profile_hardware:gpumatrix_pass:ratio
        exp_samples:
          - {labels: 'profile_hardware:gpumatrix_pass:ratio{profile="p", hardware="L4"}', value: 1}
          - {labels: 'profile_hardware:gpumatrix_pass:ratio{profile="p", variant="next", hardware="L4"}', value: 0.25}
    alert_rule_test:
      - alertname: GpumatrixNewFailures
        exp_alerts:
          - exp_labels: {profile: p, suite: a, hardware: L4, severity: critical}
            exp_annotations: {summary: "p: 1 newly failing in a on L4."}
          - exp_labels: {profile: p, suite: a, variant: next, hardware: L4, severity: critical}
            exp_annotations: {summary: "p: 3 newly failing in a on L4 (next)."}
      - alertname: GpumatrixSpeedRegression
        exp_alerts:
          - exp_labels: {profile: p, variant: next, hardware: L4, severity: warning}
            exp_annotations: {summary: "p: 2 slower than their baseline on L4 (next)."}
      - alertname: GpumatrixStaleRules
        exp_alerts:
          - exp_labels: {profile: p, rule: old, variant: next, hardware: L4, severity: info}
            exp_annotations: {summary: "Rule old: 4 now passing on L4 (next)."}

  - name: new failures go to their owner
    interval: 5m
    input_series:
      - {series: 'gpumatrix_owner_new_failures{profile="p", owner="@org/gemm"}', values: "2"}
      - {series: 'gpumatrix_owner_new_failures{profile="p:branch", owner="@org/gemm"}', values: "5"}
    alert_rule_test:
      - alertname: GpumatrixOwnedFailures
        exp_alerts:
          - exp_labels: {profile: p, owner: "@org/gemm", severity: warning}
            exp_annotations: {summary: "p: 2 newly failing, owned by @org/gemm."}

  - name: ratios leave out what did not run
    interval: 5m
    input_series:
      - {series: 'gpumatrix_tests{profile="p", suite="a", hardware="L4", outcome="passed", job="a"}', values: "4"}
      - {series: 'gpumatrix_tests{profile="p", suite="a", hardware="L4", outcome="passed", job="b"}', values: "4"}
      - {series: 'gpumatrix_tests{profile="p", suite="b", hardware="L4", outcome="passed"}', values: "1"}
      - {series: 'gpumatrix_tests{profile="p", suite="a", hardware="L4", outcome="flaky"}', values: "1"}
      - {series: 'gpumatrix_tests{profile="p", suite="a", hardware="L4", outcome="crashed"}', values: "2"}
      - {series: 'gpumatrix_tests{profile="p", suite="a", hardware="L4", outcome="skipped"}', values: "50"}
      - {series: 'gpumatrix_tests{profile="p", suite="a", hardware="B200", outcome="passed"}', values: "0"}
    promql_expr_test:
      - expr: profile_hardware:gpumatrix_pass:ratio
        exp_samples: [{labels: 'profile_hardware:gpumatrix_pass:ratio{profile="p", hardware="L4"}', value: 0.75}]
      - expr: profile_hardware:gpumatrix_flaky:ratio
        exp_samples: [{labels: 'profile_hardware:gpumatrix_flaky:ratio{profile="p", hardware="L4"}', value: 0.125}]
