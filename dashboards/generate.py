"""Writes grafana/dashboards/*.json: python dashboards/generate.py"""

from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

FOLDER = Path(__file__).with_name("grafana") / "dashboards"
SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
PROFILE = 'profile="$profile"'
HARDWARE = f'{PROFILE}, hardware=~"$hardware"'
# A pattern, and not a list of ids: test ids are full of brackets.
BENCHMARK = f'{HARDWARE}, benchmark=~".*(${{benchmark:raw}}).*"'
TARGET = "suite, variant, hardware"
BENCHMARK_LABELS = f"{TARGET}, benchmark, measurement"
PLACE = "{{hardware}} {{variant}}"


def latest(metric, by="", selector=PROFILE):
    """`max` counts a figure once, whether it was scraped, pushed or both."""
    return f"max by ({by}) (gpumatrix_{metric}{{{selector}}})"


def past(metric, by="", selector=PROFILE):
    """A backfilled run is one sample, which a step of the graph would mostly miss."""
    return f"max by ({by}) (last_over_time(gpumatrix_{metric}{{{selector}}}[$__rate_interval]))"


def total(metric, by, selector=HARDWARE):
    return f"sum({latest(metric, by, selector)})"


def with_variant(expr):
    """Names the default variant, whose label is empty, for a table's column and its link."""
    return f'label_replace({expr}, "variant", "default", "variant", "")'


def link(page, title="Open in gpumatrix", **query):
    pairs = {"profile": "${profile:percentencode}", **query}
    url = "${pages:raw}/" + page + "?" + "&".join(f"{key}={value}" for key, value in pairs.items())
    return dashboard.DashboardLink(title).url(url).target_blank(True)


def column(name):
    return f"${{__data.fields.{name}:percentencode}}"


def label(name):
    return f"${{__field.labels.{name}:percentencode}}"


def steps(colour, red_from=None):
    limits = [models.Threshold(color=colour)]
    if red_from is not None:
        limits.append(models.Threshold(value=red_from, color="red"))
    return dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(limits)


def panel(kind, title, query, to, unit, span, height):
    built = kind.Panel().title(title).datasource(SOURCE).with_target(query.ref_id("A"))
    return built.unit(unit).span(span).height(height).data_links([to])


def number(title, expr, to, unit="none", red_from=None, legend=None, span=4):
    query = prometheus.Dataquery().expr(expr).instant().legend_format(legend or title)
    built = panel(stat, title, query, to, unit, span, 4).graph_mode(styles.BigValueGraphMode.NONE)
    built.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    if legend:
        built.text_mode(styles.BigValueTextMode.VALUE_AND_NAME)
    return built.thresholds(steps("text" if red_from is None else "green", red_from))


def graph(title, expr, legend, to, unit="none", span=12):
    query = prometheus.Dataquery().expr(expr).range().legend_format(legend)
    key = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
    built = panel(timeseries, title, query, to, unit, span, 9).legend(key).span_nulls(True)
    return built.line_interpolation(styles.LineInterpolation.STEP_AFTER)


def rows(title, expr, to, value, unit="none", red_from=None, span=12, rising=False):
    query = prometheus.Dataquery().expr(expr).instant().format(PromQueryFormat.TABLE)
    tidy = {"excludeByName": {"Time": True}, "renameByName": {"Value": value}}
    built = panel(table, title, query, to, "none", span, 9).filterable(True)
    built.with_transformation(models.DataTransformerConfig(id_val="organize", options=tidy))
    built.sort_by([common.TableSortByFieldState().display_name(value).desc(not rising)])
    look = [models.DynamicConfigValue("unit", unit)]
    if red_from is not None:
        look.append(models.DynamicConfigValue("custom.cellOptions", {"type": "color-background"}))
        built.thresholds(steps("green", red_from))
    return built.override_by_name(value, look)


def grid():
    """Suites by hardware, summed over variants."""
    expr = f"sum by (suite, hardware) ({latest('failing_tests', TARGET, HARDWARE)})"
    query = prometheus.Dataquery().expr(expr).instant().format(PromQueryFormat.TABLE)
    suite = "${__data.fields[0]:percentencode}"
    to = link("", "Show the tests", suite=suite, hardware="${__field.name:percentencode}")
    pivot = {"columnField": "hardware", "rowField": "suite", "valueField": "Value"}
    built = panel(table, "Failing tests", query, to, "none", 24, 7).thresholds(steps("green", 1))
    built.with_transformation(models.DataTransformerConfig("groupingToMatrix", options=pivot))
    built.cell_options(styles.TableColoredBackgroundCellOptions())
    plain = models.DynamicConfigValue("custom.cellOptions", {"type": "auto"})
    return built.override_by_name(
        "suite\\hardware", [plain, models.DynamicConfigValue("links", [])]
    )


def board(uid, title, panels, *variables):
    def values(name, selector):
        variable = dashboard.QueryVariable(name).datasource(SOURCE)
        variable.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        variable.sort(models.VariableSort.ALPHABETICAL_ASC)
        return variable.query(f"label_values(gpumatrix_devices{{{selector}}}, {name})")

    def chosen(text):
        return models.VariableOption(text=text, value=text)

    every = models.VariableOption(text="All", value="$__all")
    pages = "http://127.0.0.1:9470"
    built = dashboard.Dashboard(f"gpumatrix: {title}").uid(f"gpumatrix-{uid}").tags(["gpumatrix"])
    built.time("now-30d", "now").refresh("5m")
    built.link(
        dashboard.DashboardLink("gpumatrix")
        .type(models.DashboardLinkType.DASHBOARDS)
        .tags(["gpumatrix"])
    )
    for variable in (
        dashboard.DatasourceVariable("datasource").type("prometheus"),
        values("profile", 'profile!=""').current(chosen("nightly")),
        values("hardware", PROFILE).multi(True).include_all(True).all_value(".*").current(every),
        *variables,
        dashboard.TextBoxVariable("pages")
        .label("gpumatrix serve")
        .default_value(pages)
        .current(chosen(pages)),
    ):
        built.with_variable(variable)
    for number, each in enumerate(panels, 1):
        built.with_panel(each.id(number))
    return built


def matrix():
    run, by_hardware = link(""), link("", hardware=label("hardware"))
    failing, listed = link("", outcome="failing"), f"{TARGET}, test, outcome, new, owners"
    ratio = f"max by (variant, hardware) (profile_hardware:gpumatrix_%s:ratio{{{HARDWARE}}})"
    panels = [
        number("Failing", total("failing_tests", TARGET), failing, red_from=1),
        number("Newly failing", total("new_failures", TARGET), link("", new=1), red_from=1),
        number("Stale rules", latest("stale_rules"), link("rules"), red_from=1),
        number("Skipped everywhere", total("tests_skipped_everywhere", "suite", PROFILE), run),
        number(
            "Since the last run",
            f"time() - {latest('last_run_timestamp_seconds')}",
            link("runs"),
            "s",
            26 * 3600,
        ),
        number(
            "Since the last pass",
            f"time() - {latest('last_success_timestamp_seconds')}",
            link("runs"),
            "s",
            50 * 3600,
        ),
        grid(),
        rows(
            "Which tests fail, new failures first",
            with_variant(f"min by ({listed}) (gpumatrix_failing_test_rank{{{HARDWARE}}})"),
            link(
                "test", **{name: column(name) for name in ("suite", "test", "variant", "hardware")}
            ),
            "place",
            span=20,
            rising=True,
        ),
        number("Failing, and not listed", latest("unlisted_failing_tests"), failing).height(9),
        graph(
            "Failing tests over time",
            f"sum by (variant, hardware) ({past('failing_tests', TARGET, HARDWARE)})",
            PLACE,
            by_hardware,
        ),
        graph(
            "Share that went as expected",
            ratio % "pass",
            PLACE,
            by_hardware,
            "percentunit",
        ),
        rows(
            "Outcomes",
            with_variant(latest("tests", f"{TARGET}, outcome", HARDWARE) + " > 0"),
            link(
                "", **{name: column(name) for name in ("suite", "variant", "hardware", "outcome")}
            ),
            "tests",
        ),
        graph(
            "Flake rate",
            ratio % "flaky",
            PLACE,
            link("", hardware=label("hardware"), outcome="flaky"),
            "percentunit",
        ),
    ]
    return board("matrix", "hardware matrix", panels)


def speed():
    def to(field):
        return link(
            "benchmark", suite=field("suite"), test=field("benchmark"), name=field("measurement")
        )

    def trend(title, metric, unit):
        expr = past(f"benchmark_{metric}", BENCHMARK_LABELS, BENCHMARK)
        return graph(title, expr, PLACE + " {{benchmark}} {{measurement}}", to(label), unit)

    def ranking(title, metric, value, unit, red_from=None):
        expr = latest(f"benchmark_{metric}", BENCHMARK_LABELS, BENCHMARK)
        return rows(title, expr, to(column), value, unit, red_from)

    listing = link("benchmarks", hardware=label("hardware"))
    best = latest("benchmark_tflops", "variant, hardware", BENCHMARK)
    panels = [
        number(
            "Open regressions",
            latest("open_regressions", "variant, hardware", HARDWARE),
            listing,
            red_from=1,
            legend=PLACE,
            span=12,
        ),
        number("Highest TFLOP/s", best, listing, legend=PLACE, span=12),
        ranking("Time against the baseline", "baseline_ratio", "ratio", "percentunit", 1.03),
        ranking("TFLOP/s", "tflops", "TFLOP/s", "none"),
        trend("TFLOP/s over time", "tflops", "none"),
        trend("Time of one call", "time_seconds", "s"),
        trend("Share of the roofline", "roofline_ratio", "percentunit"),
        trend("Memory traffic", "bytes_per_second", "Bps"),
    ]
    return board(
        "speed",
        "kernel speed",
        panels,
        dashboard.TextBoxVariable("benchmark").label("benchmark (regex)"),
    )


def health():
    pool, gates = link("pool"), link("gates")
    bad = f"{total('device_quarantined', 'device')} or 0 * {total('devices', 'hardware')}"
    done = "sum by (state) (max by (profile, hardware, state) (gpumatrix_progress_tests))"
    panels = [
        number(
            "Devices", latest("devices", "hardware", HARDWARE), pool, legend="{{hardware}}", span=8
        ),
        number("Hardware missing", total("hardware_missing", "hardware"), link(""), red_from=1),
        number("Quarantined cards", bad, pool, red_from=1),
        number(
            "Running now",
            latest("runs_in_progress", "kind", ""),
            link("runs"),
            legend="{{kind}}",
            span=8,
        ),
        graph(
            "Where the device time went", past("device_time_seconds", "use"), "{{use}}", pool, "s"
        ),
        graph(
            "Share of device time in tests", past("device_busy_ratio"), "busy", pool, "percentunit"
        ),
        graph("Length of a run", past("run_duration_seconds"), "wall time", link("runs"), "s"),
        graph("Tests of running runs", done, "{{state}}", link("runs")).span_nulls(False),
        number(
            "Last 100 gates",
            latest("recent_gates", "verdict", ""),
            gates,
            legend="{{verdict}}",
            span=6,
        ),
        number(
            "Their findings",
            latest("recent_gate_findings", "kind", ""),
            gates,
            legend="{{kind}}",
            span=12,
        ),
        number(
            "Their length",
            latest("recent_gate_duration_seconds", "statistic", ""),
            gates,
            "s",
            legend="{{statistic}}",
            span=6,
        ),
    ]
    return board("health", "pool and gate health", panels)


def minutes():
    """Two panels are of the chosen profile, and the others of all real runs and gates."""
    page = link("minutes")
    every = dashboard.DashboardLink("Open in gpumatrix").url("${pages:raw}/minutes")
    every.target_blank(True)
    # An older run has only the time of its devices, in which the queue is not held.
    held = past("device_time_seconds", "use", f'{PROFILE}, use!="queue"')
    undivided = f'label_replace(sum({held}), "use", "not_broken_down", "", "")'
    divided = past("gpu_time_seconds", "use")
    kernels = f"sum by (kernel) ({latest('kernel_time_seconds', 'kernel, use')})"

    def stack(title, expr, legend, to=every):
        built = graph(title, f"({expr}) / 60", legend, to, "suffix: min").span_nulls(False)
        stacking = common.StackingConfig().mode(styles.StackingMode.NORMAL)
        return built.stacking(stacking).fill_opacity(60)

    def daily(title, metric, by, kind=None):
        expr = past(f"daily_{metric}_seconds", by, f'kind="{kind}"' if kind else "")
        return stack(title, expr, " ".join(f"{{{{{name}}}}}" for name in by.split(", ")))

    def figure(title, metric, selector):
        expr = f"sum({latest(f'daily_gpu_{metric}_seconds', 'kind', selector)}) / 60"
        return number(title, expr, every, "suffix: min", span=6)

    panels = [
        figure("Runs, last 24 hours", "held", 'kind="run"'),
        figure("Gates, last 24 hours", "held", 'kind="gate"'),
        figure("A policy would have saved", "saving", 'saving="avoidable"'),
        figure("Reuse saved", "saving", 'saving="reuse_saved"'),
        stack("Each run of the profile", f"{divided} or on () {undivided}", "{{use}}", page),
        rows("Costliest kernels of its last run", f"{kernels} / 60", page, "minutes"),
        daily("Runs of 24 hours, by use", "gpu_time", "use", "run"),
        daily("Gates of 24 hours, by use", "gpu_time", "use", "gate"),
        daily("Gates of 24 hours, by step", "gpu_step", "step", "gate"),
        daily("24 hours, by hardware", "gpu_hardware", "kind, hardware"),
        daily("Tests' own time in 24 hours, by suite", "test_time", "kind, suite, variant"),
        daily("Costliest kernels of 24 hours", "kernel_time", "kind, kernel"),
        daily(
            "What a policy would save in 24 hours, and reuse saved", "gpu_saving", "kind, saving"
        ),
    ]
    return board("minutes", "GPU minutes", panels)


def generate():
    """Each file's name and text."""
    encoder = JSONEncoder(sort_keys=True, indent=1)
    boards = (matrix, speed, health, minutes)
    return {f"{make.__name__}.json": encoder.encode(make().build()) + "\n" for make in boards}


if __name__ == "__main__":
    for name, text in generate().items():
        (FOLDER / name).write_text(text)
