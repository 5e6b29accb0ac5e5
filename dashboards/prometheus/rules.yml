# A profile with a colon in it (nightly:partial, default:simulated, ci:gate) holds somebody's
# narrowed, simulated or pre-merge run, and alerts nobody. Every rule starts with `max by`, so
# figures that arrive twice, by a scrape and by a push, count once. The default variant's label is
# empty, which to Prometheus is no label.
groups:
  - name: gpumatrix-figures
    rules:
      - record: profile_hardware_outcome:gpumatrix_tests:sum
        expr: sum by (profile, variant, hardware, outcome) (max by (profile, suite, variant, hardware, outcome) (gpumatrix_tests))
      - record: profile_hardware:gpumatrix_executed_tests:sum
        expr: sum by (profile, variant, hardware) (profile_hardware_outcome:gpumatrix_tests:sum{outcome!~"skipped|not_run"})
      - record: profile_hardware:gpumatrix_pass:ratio
        expr: |
          sum by (profile, variant, hardware) (profile_hardware_outcome:gpumatrix_tests:sum{outcome=~"passed|flaky|xfailed|xpassed"})
            / (profile_hardware:gpumatrix_executed_tests:sum > 0)
      - record: profile_hardware:gpumatrix_flaky:ratio
        expr: |
          sum by (profile, variant, hardware) (profile_hardware_outcome:gpumatrix_tests:sum{outcome="flaky"})
            / (profile_hardware:gpumatrix_executed_tests:sum > 0)

  - name: gpumatrix-alerts
    rules:
      - alert: GpumatrixNightlyMissing
        expr: time() - max by (profile) (gpumatrix_last_run_timestamp_seconds{profile=~"nightly[^:]*"}) > 26 * 3600
        labels: {severity: warning}
        annotations:
          summary: "The last whole run of {{ $labels.profile }} ended {{ $value | humanizeDuration }} ago."
      - alert: GpumatrixNightlyUnknown
        expr: absent(gpumatrix_last_run_timestamp_seconds{profile=~"nightly[^:]*"})
        for: 26h
        labels: {severity: warning}
        annotations:
          summary: "No whole run of a profile named nightly is known."
      - alert: GpumatrixHardwareMissing
        expr: max by (profile, hardware) (gpumatrix_hardware_missing{profile!~".*:.*"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.profile }} tested nothing on {{ $labels.hardware }}."
      - alert: GpumatrixNewFailures
        expr: max by (profile, suite, variant, hardware) (gpumatrix_new_failures{profile!~".*:.*"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.profile }}: {{ $value }} newly failing in {{ $labels.suite }} on {{ $labels.hardware }}{{ with $labels.variant }} ({{ . }}){{ end }}."
      # Route this one by its owner.
      - alert: GpumatrixOwnedFailures
        expr: max by (profile, owner) (gpumatrix_owner_new_failures{profile!~".*:.*"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.profile }}: {{ $value }} newly failing, owned by {{ $labels.owner }}."
      # Also for a first run, and for pushed runs whose store has no past to compare with.
      - alert: GpumatrixRunFailing
        expr: max by (profile) (gpumatrix_run_verdict{verdict="fail", profile!~".*:.*"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "The last run of {{ $labels.profile }} failed."
      - alert: GpumatrixSpeedRegression
        expr: max by (profile, variant, hardware) (gpumatrix_open_regressions{profile!~".*:.*"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.profile }}: {{ $value }} slower than their baseline on {{ $labels.hardware }}{{ with $labels.variant }} ({{ . }}){{ end }}."
      - alert: GpumatrixBadCard
        expr: max by (hardware, device) (gpumatrix_device_quarantined{profile!~".*:.*"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.hardware }} {{ $labels.device }} was quarantined."
      - alert: GpumatrixStaleRules
        expr: max by (profile, rule, variant, hardware) (gpumatrix_stale_rule_tests{profile!~".*:.*"}) > 0
        labels: {severity: info}
        annotations:
          summary: "Rule {{ $labels.rule }}: {{ $value }} now passing on {{ $labels.hardware }}{{ with $labels.variant }} ({{ . }}){{ end }}."
      - alert: GpumatrixExporterDown
        expr: up{job="gpumatrix"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "gpumatrix serve is down, or cannot read its store."
