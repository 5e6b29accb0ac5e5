# promtool test rules rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 5m

tests:
  - name: a nightly is missing after 26 hours, whatever partial runs there were
    interval: 5m
    input_series:
      - {series: 'gpumatrix_last_run_timestamp_seconds{profile="nightly"}', values: 0+0x330}
      - {series: 'gpumatrix_last_run_timestamp_seconds{profile="nightly:partial"}', values: 0+300x330}
      - {series: 'gpumatrix_pages_url{profile="nightly", url="https://ci.example.org/gm"}', values: 1+0x330}
      - {series: 'gpumatrix_last_run_timestamp_seconds{profile="default"}', values: 0+0x330}
    alert_rule_test:
      - {alertname: GpumatrixNightlyMissing, eval_time: 25h, exp_alerts: []}
      - alertname: GpumatrixNightlyMissing
        eval_time: 27h
        exp_alerts:
          - exp_labels: {profile: nightly, severity: warning}
            exp_annotations:
              summary: The last whole run of nightly ended 1d 3h 0m 0s ago.
              link: https://ci.example.org/gm/runs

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
      - {series: 'gpumatrix_pages_url{profile="nightly", url="https://ci.example.org/gm", job="b"}', values: 1 1 1}
      - {series: 'gpumatrix_pages_url{profile="nightly", url="http://guess:9470", job="a"}', values: 0 0 0}
      - {series: 'gpumatrix_failing_tests{profile="nightly", suite="unit", hardware="L4"}', values: 5 5 0}
      - {series: 'gpumatrix_failing_test_rank{profile="nightly", suite="unit", hardware="L4", test="t.py::z[a&b]", owners="@a @b", outcome="crashed", new="true", job="a"}', values: 1 1 stale}
      - {series: 'gpumatrix_failing_test_rank{profile="nightly", suite="unit", hardware="L4", test="t.py::z[a&b]", owners="@a @b", outcome="crashed", new="true", job="b"}', values: 1 1 stale}
      - {series: 'gpumatrix_failing_test_rank{profile="nightly", suite="unit", hardware="L4", test="t.py::old", outcome="failed", new="false"}', values: 2 2 stale}
      - {series: 'gpumatrix_regression_ratio{profile="nightly", suite="speed", hardware="H100", benchmark="b.py::a"}', values: 1.25 1.25 stale}
      - {series: 'gpumatrix_regression_ratio{profile="nightly", suite="speed", hardware="H100", benchmark="b.py::b", measurement="ours", owners="@a"}', values: 1.5 1.5 stale}
      - {series: 'gpumatrix_stale_rule_test_rank{profile="nightly", rule="old", suite="unit", hardware="B200", test="t.py::ok"}', values: 1 1 stale}
      - {series: 'up{job="gpumatrix"}', values: 0 0 0 1}
    alert_rule_test:
      - alertname: GpumatrixHardwareMissing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {profile: nightly, hardware: B200, severity: critical}
            exp_annotations:
              summary: nightly tested nothing on B200.
              link: https://ci.example.org/gm/?profile=nightly
      - alertname: GpumatrixNewFailures
        eval_time: 5m
        exp_alerts:
          - exp_labels: {profile: nightly, suite: unit, hardware: L4, severity: critical}
            exp_annotations:
              summary: "nightly: 3 newly failing in unit on L4."
              link: https://ci.example.org/gm/?profile=nightly&new=1&suite=unit&hardware=L4&variant=default
              description: |-
                NEW t.py::z[a&b]: crashed on L4, owned by @a @b
                https://ci.example.org/gm/test?profile=nightly&suite=unit&test=t.py%3A%3Az%5Ba%26b%5D&hardware=L4&variant=default
                and 2 more
      - alertname: GpumatrixRunFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {profile: nightly, severity: warning}
            exp_annotations:
              summary: The last run of nightly failed.
              link: https://ci.example.org/gm/?profile=nightly
              description: |-
                NEW t.py::z[a&b]: crashed on L4, owned by @a @b
                https://ci.example.org/gm/test?profile=nightly&suite=unit&test=t.py%3A%3Az%5Ba%26b%5D&hardware=L4&variant=default
                t.py::old: failed on L4
                https://ci.example.org/gm/test?profile=nightly&suite=unit&test=t.py%3A%3Aold&hardware=L4&variant=default
                and 3 more
      - alertname: GpumatrixSpeedRegression
        eval_time: 5m
        exp_alerts:
          - exp_labels: {profile: nightly, hardware: H100, severity: warning}
            exp_annotations:
              summary: "nightly: 2 slower than their baseline on H100."
              link: https://ci.example.org/gm/benchmarks?profile=nightly&hardware=H100&variant=default
              description: |
                b.py::b (ours): 50% slower, owned by @a
                https://ci.example.org/gm/benchmark?profile=nightly&suite=speed&test=b.py%3A%3Ab&name=ours&variant=default
                b.py::a: 25% slower
                https://ci.example.org/gm/benchmark?profile=nightly&suite=speed&test=b.py%3A%3Aa&name=&variant=default
      - alertname: GpumatrixBadCard
        eval_time: 5m
        exp_alerts:
          - exp_labels: {hardware: H100, device: "box:3", severity: critical}
            exp_annotations:
              summary: "The H100 box:3 was quarantined."
              link: https://ci.example.org/gm/pool?profile=nightly&hardware=H100
      - alertname: GpumatrixStaleRules
        eval_time: 5m
        exp_alerts:
          - exp_labels: {profile: nightly, rule: old, hardware: B200, severity: info}
            exp_annotations:
              summary: "Rule old: 4 now passing on B200."
              link: https://ci.example.org/gm/rules?profile=nightly
              description: |-
                t.py::ok: passed on B200
                https://ci.example.org/gm/test?profile=nightly&suite=unit&test=t.py%3A%3Aok&hardware=B200&variant=default
                and 3 more
      - {alertname: GpumatrixExporterDown, eval_time: 5m, exp_alerts: []}
      - alertname: GpumatrixExporterDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: gpumatrix, severity: warning}
            exp_annotations: {summary: "gpumatrix serve is down, or cannot read its store."}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 15m, exp_samples: [
          {labels: 'ALERTS{alertname="GpumatrixNightlyUnknown", alertstate="pending", severity="warning"}', value: 1}]}

  - name: each variant counts and alerts by itself, and has no links without the pages' address
    interval: 5m
    input_series:
      - {series: 'gpumatrix_tests{profile="p", suite="a", hardware="L4", outcome="passed"}', values: "4"}
      - {series: 'gpumatrix_tests{profile="p", suite="a", variant="next", hardware="L4", outcome="passed"}', values: "1"}
      - {series: 'gpumatrix_tests{profile="p", suite="a", variant="next", hardware="L4", outcome="failed"}', values: "3"}
      - {series: 'gpumatrix_new_failures{profile="p", suite="a", hardware="L4"}', values: "1"}
      - {series: 'gpumatrix_new_failures{profile="p", suite="a", variant="next", hardware="L4"}', values: "3"}
      - {series: 'gpumatrix_failing_test_rank{profile="p", suite="a", hardware="L4", test="t", outcome="failed", new="true"}', values: "1"}
      - {series: 'gpumatrix_failing_test_rank{profile="p", suite="a", variant="next", hardware="L4", test="u", outcome="error", new="true"}', values: "2"}
      - {series: 'gpumatrix_regression_ratio{profile="p", suite="a", variant="next", hardware="L4", benchmark="b"}', values: "2"}
      - {series: 'gpumatrix_stale_rule_test_rank{profile="p", rule="old", suite="a", variant="next", hardware="L4", test="v"}', values: "1"}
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
            exp_annotations:
              summary: "p: 1 newly failing in a on L4."
              link: ""
              description: |
                NEW t: failed on L4
          - exp_labels: {profile: p, suite: a, variant: next, hardware: L4, severity: critical}
            exp_annotations:
              summary: "p: 3 newly failing in a on L4 (next)."
              link: ""
              description: |-
                NEW u: error on L4 (next)
                and 2 more
      - alertname: GpumatrixSpeedRegression
        exp_alerts:
          - exp_labels: {profile: p, variant: next, hardware: L4, severity: warning}
            exp_annotations:
              summary: "p: 2 slower than their baseline on L4 (next)."
              link: ""
              description: |-
                b: 100% slower
                and 1 more
      - alertname: GpumatrixStaleRules
        exp_alerts:
          - exp_labels: {profile: p, rule: old, variant: next, hardware: L4, severity: info}
            exp_annotations:
              summary: "Rule old: 4 now passing on L4 (next)."
              link: ""
              description: |-
                v: passed on L4 (next)
                and 3 more

  - name: new failures go to their owner
    interval: 5m
    input_series:
      - {series: 'gpumatrix_owner_new_failures{profile="p", owner="@org/gemm"}', values: "2"}
      - {series: 'gpumatrix_owner_new_failure_rank{profile="p", owner="@org/gemm", owners="@org/gemm", suite="a", hardware="L4", test="t", outcome="failed", new="true"}', values: "1"}
      - {series: 'gpumatrix_owner_new_failure_rank{profile="p", owner="@org/moe", owners="@org/moe", suite="a", hardware="L4", test="u", outcome="failed", new="true"}', values: "1"}
      - {series: 'gpumatrix_owner_new_failures{profile="p:branch", owner="@org/gemm"}', values: "5"}
    alert_rule_test:
      - alertname: GpumatrixOwnedFailures
        exp_alerts:
          - exp_labels: {profile: p, owner: "@org/gemm", severity: warning}
            exp_annotations:
              summary: "p: 2 newly failing, owned by @org/gemm."
              link: ""
              description: |-
                NEW t: failed on L4, owned by @org/gemm
                and 1 more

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
