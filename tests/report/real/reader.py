"""Somebody who reads the pages in Chromium."""

from gpumatrix.web.rendering import url
from tests.store.servers import eventually

#: The colour scheme and the width of the window, by name.
VIEWS = {
    f"{device}-{scheme}": (scheme, width)
    for device, width in (("phone", 390), ("laptop", 1366))
    for scheme in ("dark", "light")
}
LAST_VIEW = "laptop-light"  # in which a page is left for the test to read

# The visible text with the least WCAG contrast to what lies behind it, and how wide the page is.
_LOOKS = r"""
const light = (colour) => colour.match(/[\d.]+/g).slice(0, 3)
  .map((c) => (c / 255 <= 0.03928 ? c / 255 / 12.92 : ((c / 255 + 0.055) / 1.055) ** 2.4))
  .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
const behind = (e) => {
  const colour = getComputedStyle(e).backgroundColor;
  return colour === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : colour;
};
const isText = (node) => node.nodeType === 3 && node.data.trim();
const measure = () => {
  const [contrast, faintest] = [...document.body.querySelectorAll("*")]
    .filter((e) => e.offsetParent && [...e.childNodes].some(isText))
    .map((e) => [light(getComputedStyle(e).color) / light(behind(e)), e.textContent])
    .map(([ratio, text]) => [Math.max(ratio, 1 / ratio), text])
    .reduce((least, one) => (one[0] < least[0] ? one : least));
  const {scrollWidth, clientWidth} = document.documentElement;
  const scheme = light(behind(document.body)) > 0.5 ? "light" : "dark";
  return {contrast, faintest, scheme, width: innerWidth, overflow: scrollWidth - clientWidth};
};
const answer = () => arguments[0](measure());
// Charts follow a change of the window in the next frame.
if (document.querySelector(".chart")) requestAnimationFrame(() => requestAnimationFrame(answer));
else answer();
"""
_INKED = """
return [...document.querySelectorAll(".chart")].map((chart) => {
  const canvas = chart.querySelector("canvas");
  const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  return pixels.some((value) => value > 0);
});
"""


class Reader:
    """Selectors are CSS. A text is what the browser shows, with single spaces between words."""

    def __init__(self, driver, address):
        self.driver, self.address = driver, address
        self._checked = set()

    def open(self, path="", **query):
        """Opens a page, such as ``open("gate", run=3)``, and checks how it looks."""
        self.driver.get(self.address + url(path, **query)[1:])
        return self.check_views()

    def open_file(self, path):
        self.driver.get(path.as_uri())
        return self.check_views()

    def follow(self, action):
        """Does what leads to another page, and waits for that."""
        before = self.driver.current_url
        action()
        eventually(lambda: self.driver.current_url != before)
        eventually(lambda: self.driver.execute_script("return document.readyState") == "complete")
        return self.check_views()

    def click(self, selector, text=""):
        """Follows the first link or choice of these that has the text."""
        found = [one for one in self.all(selector) if text in one.get_attribute("textContent")]
        assert found, f"no {selector} has {text!r}: {self.texts(selector)}"
        return self.follow(found[0].click)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def texts(self, selector):
        return [" ".join(text.split()) for text in self._each(selector, "innerText")]

    def text(self, selector="main"):
        return self.texts(selector)[0]

    def classes(self, selector):
        return self._each(selector, "getAttribute('class')")

    def rows(self, table):
        """The texts of the rows that the table with this id shows."""
        return self.texts(f"#{table} tbody tr:not([hidden])")

    def charts(self):
        """For each chart, whether anything is drawn in it."""
        return self.driver.execute_script(_INKED)

    def check_views(self):
        """In each view the page is readable and needs no sideways scrolling, and nothing fails."""
        address = self.driver.current_url
        for name, (scheme, width) in VIEWS.items():
            if address in self._checked and name != LAST_VIEW:
                continue
            looks, where = self.show(name), f"{address} in {name}"
            assert (looks["scheme"], looks["width"]) == (scheme, width), where
            assert looks["overflow"] <= 0, f"{where} is {looks['overflow']} px too wide"
            assert looks["contrast"] >= 4.5, f"{where}: {looks['faintest']!r} is too faint"
        assert self.driver.get_log("browser") == [], address
        self._checked.add(address)
        return self

    def show(self, view):
        """Changes to one of ``VIEWS``, and gives the figures of the page in it."""
        scheme, width = VIEWS[view]
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        metrics = {"width": width, "height": 500, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        return self.driver.execute_async_script(_LOOKS)

    def _each(self, selector, expression):
        script = f"return [...document.querySelectorAll(arguments[0])].map((e) => e.{expression})"
        return self.driver.execute_script(script, selector)
