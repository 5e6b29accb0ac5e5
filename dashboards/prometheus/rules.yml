# A profile with a colon in it (nightly:partial, default:simulated, ci:gate) holds somebody's
# narrowed, simulated or pre-merge run, and alerts nobody. Every rule starts with `max by`, so
# figures that arrive twice, by a scrape and by a push, count once. The default variant's label is
# empty, which to Prometheus is no label.
#
# An alert's `description` names up to ten tests or benchmarks, and its `link` leads to a page. Both
# come from queries, so the tests are no part of its identity. %q and urlquery keep an id text.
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
          link: '{{ range printf "topk(1, gpumatrix_pages_url{profile=%q})" $labels.profile | query }}{{ .Labels.url }}/runs{{ end }}'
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
          link: '{{ range printf "topk(1, gpumatrix_pages_url{profile=%q})" $labels.profile | query }}{{ .Labels.url }}/?profile={{ urlquery .Labels.profile }}{{ end }}'
      - alert: GpumatrixNewFailures
        expr: max by (profile, suite, variant, hardware) (gpumatrix_new_failures{profile!~".*:.*"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.profile }}: {{ $value }} newly failing in {{ $labels.suite }} on {{ $labels.hardware }}{{ with $labels.variant }} ({{ . }}){{ end }}."
          link: '{{ range printf "topk(1, gpumatrix_pages_url{profile=%q})" $labels.profile | query }}{{ .Labels.url }}/?profile={{ urlquery .Labels.profile }}&new=1&suite={{ urlquery $labels.suite }}&hardware={{ urlquery $labels.hardware }}&variant={{ or $labels.variant "default" | urlquery }}{{ end }}'
          # For this alert and three more. It finds the alert's tests by the alert's own labels.
          description: &tests |-
            {{- $list := printf "gpumatrix_failing_test_rank{profile=%q}" $labels.profile }}
            {{- $all := printf "%v" $value }}
            {{- if $labels.owner }}
              {{- $list = printf "gpumatrix_owner_new_failure_rank{profile=%q, owner=%q}" $labels.profile $labels.owner }}
            {{- else if $labels.rule }}
              {{- $list = printf "gpumatrix_stale_rule_test_rank{profile=%q, rule=%q, variant=%q, hardware=%q}" $labels.profile $labels.rule $labels.variant $labels.hardware }}
            {{- else if $labels.suite }}
              {{- $list = printf "gpumatrix_failing_test_rank{profile=%q, suite=%q, variant=%q, hardware=%q, new='true'}" $labels.profile $labels.suite $labels.variant $labels.hardware }}
            {{- else }}
              {{- $all = printf "sum(max by (suite, variant, hardware) (gpumatrix_failing_tests{profile=%q}))" $labels.profile }}
            {{- end }}
            {{- $pages := printf "topk(1, gpumatrix_pages_url{profile=%q})" $labels.profile | query }}
            {{- $named := printf "sort(bottomk(10, min by (profile, suite, variant, hardware, test, owners, outcome, new) (%s)))" $list | query }}
            {{- range $named }}{{ $t := .Labels -}}
            {{ if eq $t.new "true" }}NEW {{ end }}{{ reReplaceAll "\n" "\\n" $t.test }}: {{ or $t.outcome "passed" }} on {{ $t.hardware }}{{ with $t.variant }} ({{ . }}){{ end }}{{ with $t.owners }}, owned by {{ . }}{{ end }}
            {{ range $pages }}{{ .Labels.url }}/test?profile={{ urlquery $t.profile }}&suite={{ urlquery $t.suite }}&test={{ urlquery $t.test }}&hardware={{ urlquery $t.hardware }}&variant={{ or $t.variant "default" | urlquery }}
            {{ end }}{{ end }}
            {{- range printf "%s - vector(%d) > 0" $all (len $named) | query }}and {{ printf "%.0f" .Value }} more{{ end }}
      # Route this one by its owner.
      - alert: GpumatrixOwnedFailures
        expr: max by (profile, owner) (gpumatrix_owner_new_failures{profile!~".*:.*"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.profile }}: {{ $value }} newly failing, owned by {{ $labels.owner }}."
          link: '{{ range printf "topk(1, gpumatrix_pages_url{profile=%q})" $labels.profile | query }}{{ .Labels.url }}/?profile={{ urlquery .Labels.profile }}&new=1{{ end }}'
          description: *tests
      # Also for a first run, and for pushed runs whose store has no past to compare with.
      - alert: GpumatrixRunFailing
        expr: max by (profile) (gpumatrix_run_verdict{verdict="fail", profile!~".*:.*"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "The last run of {{ $labels.profile }} failed."
          link: '{{ range printf "topk(1, gpumatrix_pages_url{profile=%q})" $labels.profile | query }}{{ .Labels.url }}/?profile={{ urlquery .Labels.profile }}{{ end }}'
          description: *tests
      - alert: GpumatrixSpeedRegression
        expr: max by (profile, variant, hardware) (gpumatrix_open_regressions{profile!~".*:.*"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.profile }}: {{ $value }} slower than their baseline on {{ $labels.hardware }}{{ with $labels.variant }} ({{ . }}){{ end }}."
          link: '{{ range printf "topk(1, gpumatrix_pages_url{profile=%q})" $labels.profile | query }}{{ .Labels.url }}/benchmarks?profile={{ urlquery .Labels.profile }}&hardware={{ urlquery $labels.hardware }}&variant={{ or $labels.variant "default" | urlquery }}{{ end }}'
          description: |-
            {{- $pages := printf "topk(1, gpumatrix_pages_url{profile=%q})" $labels.profile | query }}
            {{- $named := printf "sort_desc(topk(10, max by (profile, suite, variant, benchmark, measurement, owners) (gpumatrix_regression_ratio{profile=%q, variant=%q, hardware=%q}) - 1))" $labels.profile $labels.variant $labels.hardware | query }}
            {{- range $named }}{{ $b := .Labels -}}
            {{ reReplaceAll "\n" "\\n" $b.benchmark }}{{ with $b.measurement }} ({{ reReplaceAll "\n" "\\n" . }}){{ end }}: {{ humanizePercentage .Value }} slower{{ with $b.owners }}, owned by {{ . }}{{ end }}
            {{ range $pages }}{{ .Labels.url }}/benchmark?profile={{ urlquery $b.profile }}&suite={{ urlquery $b.suite }}&test={{ urlquery $b.benchmark }}&name={{ urlquery $b.measurement }}&variant={{ or $b.variant "default" | urlquery }}
            {{ end }}{{ end }}
            {{- range printf "%v - vector(%d) > 0" $value (len $named) | query }}and {{ printf "%.0f" .Value }} more{{ end }}
      - alert: GpumatrixBadCard
        expr: max by (hardware, device) (gpumatrix_device_quarantined{profile!~".*:.*"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.hardware }} {{ $labels.device }} was quarantined."
          link: '{{ range printf "topk(1, gpumatrix_pages_url{profile!~`.*:.*`} and on (profile) gpumatrix_device_quarantined{hardware=%q, device=%q})" $labels.hardware $labels.device | query }}{{ .Labels.url }}/pool?profile={{ urlquery .Labels.profile }}&hardware={{ urlquery $labels.hardware }}{{ end }}'
      - alert: GpumatrixStaleRules
        expr: max by (profile, rule, variant, hardware) (gpumatrix_stale_rule_tests{profile!~".*:.*"}) > 0
        labels: {severity: info}
        annotations:
          summary: "Rule {{ $labels.rule }}: {{ $value }} now passing on {{ $labels.hardware }}{{ with $labels.variant }} ({{ . }}){{ end }}."
          link: '{{ range printf "topk(1, gpumatrix_pages_url{profile=%q})" $labels.profile | query }}{{ .Labels.url }}/rules?profile={{ urlquery .Labels.profile }}{{ end }}'
          description: *tests
      - alert: GpumatrixExporterDown
        expr: up{job="gpumatrix"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "gpumatrix serve is down, or cannot read its store."
