"""The metrics that name single tests, and the address to which alerts link."""

import random
import socket
from urllib.parse import urlencode

import pytest
from prometheus_client import generate_latest

from gpumatrix.errors import UsageError
from gpumatrix.metrics import catalogue, exposition, listed
from gpumatrix.metrics.exporter import Exporter
from gpumatrix.metrics.public_url import VARIABLE, PublicUrl
from gpumatrix.model.owners import Owners
from gpumatrix.store.labels import label_value
from gpumatrix.web.app import WebApp
from gpumatrix.workflows import history
from tests.report import scenes
from tests.report.helpers import Figures, cli
from tests.store.samples import add_run, result


@pytest.mark.parametrize("seed", range(5))
def test_a_capped_list_keeps_new_failures_and_every_target_and_cause(seed, monkeypatch):
    monkeypatch.setattr(catalogue, "MOST_LISTED", 12)
    rng = random.Random(seed)
    places = [
        (h, cause) for h in ("L4", "H100") for cause in "abc" for _ in range(rng.randint(1, 40))
    ]
    results = [result(f"t{i}", "failed", h, message=cause) for i, (h, cause) in enumerate(places)]
    fresh = rng.sample(results, rng.choice([1, 5, 30]))
    samples = list(listed.failing("p", results, {one.key for one in fresh}, Owners()))
    ranked = [s for s in samples if s.name == "failing_test_rank"]
    assert [s.value for s in ranked] == list(range(1, 13))
    assert [s.labels[-1] for s in ranked] == (["true"] * len(fresh) + ["false"] * 12)[:12]
    assert {places[int(s.labels[4][1:])] for s in ranked} >= {
        (r.hardware, r.message) for r in fresh
    }
    assert ("unlisted_failing_tests", ("p",), len(results) - 12) in samples


def test_a_scrape_writes_what_prometheus_client_would():
    rng = random.Random(17)
    for name, (labels, _) in catalogue.METRICS.items():
        samples = [
            catalogue.sample(
                name, value, *("".join(rng.choices('{0}"\\\n\0é%s ', k=6)) for _ in labels.split())
            )
            for value in (0, 0.25, 1.7e9, float("inf"), float("nan"))
        ]
        assert exposition.text_of(name, samples) == generate_latest(catalogue.Families.of(samples))


def test_an_exporter_sees_an_accepted_regression(store):
    scenes.nightlies(store)
    exporter = Exporter()
    before = Figures(exporter.scrape(store).decode())
    assert before.one("regression_ratio", hardware="H100") == pytest.approx(1.1, abs=0.01)
    history.accept(store, ["*"], reason="It is more exact.")
    after = Figures(exporter.scrape(store).decode())
    assert (after.all("regression_ratio"), after.all("open_regressions")) == ([], [0, 0])


def test_a_page_takes_a_label_for_an_id(any_store, location):
    ids = [f"t.py::test[%_{'x' * 300}{n}]" for n in range(2)]
    add_run(any_store, [result(test, "failed", log=f"log {n}") for n, test in enumerate(ids)])
    site = WebApp(location, Exporter())
    labels = [*map(label_value, ids), label_value(ids[0] + "?"), "\0~" + "0" * 16]
    pages = [site.get("/test?" + urlencode({"suite": "unit", "test": one})) for one in labels]
    site.close()
    assert [page.status for page in pages] == [200, 200, 404, 404]
    assert [b"log 1" in page.body for page in pages[:2]] == [False, True]


def test_the_option_goes_before_the_variable_and_both_before_a_guess(monkeypatch):
    monkeypatch.setenv(VARIABLE, " https://ci.example.org/gpu/\n")
    assert PublicUrl.choose() == ("https://ci.example.org/gpu", True)
    assert PublicUrl.choose("http://[::1]:80") == ("http://[::1]:80", True)
    monkeypatch.setenv(VARIABLE, "")
    assert PublicUrl.choose() is None
    assert PublicUrl.guess("127.0.0.1:7", "0.0.0.0") == (f"http://{socket.gethostname()}:7", False)


@pytest.mark.parametrize(
    "url",
    [
        "ci.example.org",
        "http://me:sesame@h",
        "http://h/?a",
        "http://h/a b",
        "http://h:x",
        "http://h/" + "a" * 250,
    ],
    ids=lambda url: url[:20],
)
def test_an_address_that_no_link_can_begin_with_is_refused(url):
    with pytest.raises(UsageError, match=r"--public-url .*not the pages' address") as refusal:
        PublicUrl.choose(url)
    assert "sesame" not in str(refusal.value)


@pytest.mark.parametrize("option", ["--public-url=ci", "--prometheus-interval=nan"])
def test_serve_refuses_a_bad_option_before_it_listens(option):
    status, text = cli("serve", "--port=0", option)
    assert (status, option.partition("=")[0] in text) == (2, True)
