"""Who may read the pages, and the Prometheus beside them."""

import os

from gpumatrix.web.access import TOKEN_VARIABLE
from tests.report.helpers import cli, serve_command
from tests.store.servers import eventually, free_port, program

# The browser leaves its prompt for a password open, and shows nothing meanwhile.
_TEXT = "return document.body ? document.body.innerText : ''"


def test_a_browser_needs_the_token_for_the_pages_and_for_prometheus(driver, scene, tmp_path):
    def read(address):
        driver.get("about:blank")
        driver.get(address)
        return driver.execute_script(_TEXT)

    program("prometheus")
    options = "--prometheus", "--prometheus-port", free_port(), "--prometheus-data", tmp_path
    env = os.environ | {TOKEN_VARIABLE: "sesame"}
    with serve_command("--store", scene.store, *options, env=env) as (_, said):
        pages = {said["pages"]: "newly failing", f"{said['Prometheus']}/-/healthy": "Healthy"}
        for address, words in pages.items():
            assert words not in read(address)
            with_token = address.replace("//", "//gpumatrix:sesame@")
            eventually(lambda address=with_token, words=words: words in read(address))
        driver.get("about:blank")
    driver.get_log("browser")  # it has noted the refusals


def test_an_empty_token_is_not_taken_for_none(scene, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "")
    code, output = cli("serve", "--port", 0, "--store", scene.store)
    assert (code, f"{TOKEN_VARIABLE} is set, and empty" in output) == (2, True)
