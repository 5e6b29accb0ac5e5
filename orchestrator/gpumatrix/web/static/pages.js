// Charts and small comforts. Every page can be read without this script.
"use strict";

const FONT = "11px system-ui, sans-serif";
const SHAPES = ["●", "□", "▲", "◇", "▼", "✚"];
const DASHES = [[], [8, 4], [2, 3], [10, 3, 2, 3], [4, 4], [1, 6]];
const DASH_KEYS = ["───", "– – –", "·····", "–·–·", "- - -", "·  ·  ·"];

const colour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const figure = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 4 });

function append(parent, tag, className, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.className = className;
  child.textContent = text;
  return child;
}

function axis(options) {
  const line = { stroke: colour("line"), width: 1 };
  const label = { labelFont: FONT, labelSize: 18 };
  return { stroke: colour("muted"), font: FONT, grid: line, ticks: line, ...label, ...options };
}

// Draws a chart with a key, and a line of text about the point under the pointer.
function draw(element, options, data, key, hint, describe) {
  const size = { width: element.clientWidth, height: options.height };
  const cursor = { drag: { x: false, y: false }, points: { show: false } };
  const plot = new uPlot({ ...size, cursor, legend: { show: false }, ...options }, data, element);
  const keys = append(element, "p", "key");
  for (const [text, name] of key) append(keys, "span", "", text).style.color = colour(name);
  const readout = append(element, "p", "readout", hint);
  plot.over.addEventListener("mousemove", (event) => {
    readout.textContent = describe(plot, event.offsetX, event.offsetY) ?? hint;
  });
  return plot;
}

function paint(plot, action) {
  plot.ctx.save();
  plot.ctx.textBaseline = "middle";
  action(plot.ctx, devicePixelRatio);
  plot.ctx.restore();
}

function markChanges(plot, changes) {
  paint(plot, (pen, pixel) => {
    const { left, top, width, height } = plot.bbox;
    pen.font = `${11 * pixel}px system-ui, sans-serif`;
    pen.strokeStyle = pen.fillStyle = colour("text");
    pen.lineWidth = pixel;
    pen.setLineDash([2 * pixel, 3 * pixel]);
    changes.forEach(({ at, label }, index) => {
      const x = plot.valToPos(at - 0.5, "x", true);
      pen.beginPath();
      pen.moveTo(x, top);
      pen.lineTo(x, top + height);
      pen.stroke();
      const before = x > left + width * 0.7;
      pen.textAlign = before ? "right" : "left";
      pen.fillText(label, x + (before ? -5 : 5) * pixel, top + (7 + 14 * (index % 3)) * pixel);
    });
  });
}

function markAccepted(plot, chart) {
  paint(plot, (pen, pixel) => {
    const { left, top, width, height } = plot.bbox;
    pen.font = `${11 * pixel}px system-ui, sans-serif`;
    pen.strokeStyle = pen.fillStyle = colour("good");
    pen.lineWidth = 1.5 * pixel;
    chart.accepted.forEach(({ at, reason }, index) => {
      const x = plot.valToPos(at, "x", true);
      pen.beginPath();
      pen.moveTo(x, top);
      pen.lineTo(x, top + height);
      pen.stroke();
      const before = x > left + width / 2;
      const room = (before ? x - left : left + width - x) - 5 * pixel;
      let text = reason ? `accepted: ${reason}` : "accepted";
      while (text.length > 9 && pen.measureText(text).width > room) text = `${text.slice(0, -2)}…`;
      pen.textAlign = before ? "right" : "left";
      pen.fillText(text, x + (before ? -5 : 5) * pixel, top + height - (8 + 14 * (index % 3)) * pixel);
    });
  });
}

function trend(element, chart) {
  const places = chart.runs.map((_, index) => index);
  const band = (sign) => chart.level.map((v) => v && v * (1 + sign * 2 * chart.noise));
  const line = (name, more) => ({ stroke: colour(name), points: { show: false }, ...more });
  const dots = (name, fill) => ({
    paths: () => null,
    points: { show: true, size: places.length > 80 ? 4 : 7, stroke: colour(name), fill: colour(fill) },
  });
  const stepped = { paths: uPlot.paths.stepped({ align: 1 }), spanGaps: true };
  // At least 2% to each side, so that a steady series looks steady.
  const range = (_, low, high) => {
    const margin = Math.max((high - low) * 0.15, low * 0.02);
    return [Math.max(0, low - margin), high + 1.5 * margin];
  };
  const options = {
    height: 230,
    scales: { x: { time: false, range: [-0.5, places.length - 0.5] }, y: { range } },
    axes: [
      axis({
        space: 85,
        size: 42,
        incrs: [1, 2, 5, 10, 20, 50, 100, 200],
        values: (_, ticks) => ticks.map((i) => (i in places ? `run ${chart.runs[i]}\n${chart.dates[i]}` : "")),
      }),
      axis({ label: chart.unit, values: (_, ticks) => ticks.map(figure) }),
    ],
    series: [
      {},
      line("band", { ...stepped, width: 0.01 }),
      line("band", { ...stepped, width: 0.01 }),
      line("link", { ...stepped, width: 1.5 }),
      line("muted", { dash: [6, 5], width: 1.5 }),
      dots("link", "link"),
      dots("series-1", "card"),
    ],
    bands: [{ series: [1, 2], fill: colour("band") }],
    hooks: { draw: [(plot) => markChanges(plot, chart.changes), (plot) => markAccepted(plot, chart)] },
  };
  const baseline = places.map(() => chart.baseline);
  const data = [places, band(1), band(-1), chart.level, baseline, chart.whole, chart.partial];
  const key = [];
  if (chart.whole.some(Boolean)) key.push(["● run", "link"]);
  if (chart.partial.some(Boolean)) key.push(["○ not in history", "series-1"]);
  if (chart.baseline) key.push(["─── level", "link"], ["– – – baseline", "muted"]);
  if (chart.accepted.length) key.push(["│ accepted", "good"]);
  const hint = "Point at a run for its commit; click to open it.";
  const plot = draw(element, options, data, key, hint, (plot, x) => {
    const i = plot.posToIdx(x);
    const time = `${figure(chart.whole[i] ?? chart.partial[i])} ${chart.unit}`;
    return `${time} in run ${chart.runs[i]}, ${chart.dates[i]} ${chart.commits[i]}`;
  });
  plot.over.addEventListener("click", (event) => {
    location.href = `./?run=${chart.runs[plot.posToIdx(event.offsetX)]}`;
  });
  return plot;
}

function roofline(element, chart) {
  const groups = Object.entries(chart.dots);
  const roofs = Object.entries(chart.roofs);
  const dots = groups.flatMap(([name, members], group) =>
    members.map(([x, y, test]) => ({ x, y, test, name, group: group % SHAPES.length })));
  const ridges = roofs.map(([, [peak, bandwidth]]) => peak / bandwidth);
  const span = (values) => [Math.min(...values) / 2, Math.max(...values) * 1.6];
  const x = span([...dots.map((dot) => dot.x), ...ridges]);
  const y = span([...dots.map((dot) => dot.y), ...roofs.map(([, [peak]]) => peak)]);
  const corners = [...new Set([...x, ...ridges])].sort((a, b) => a - b);
  // A roof takes its hardware's colour where the dots are by hardware.
  const roofColour = (name) => {
    const group = groups.findIndex(([label]) => name.startsWith(`${label} `));
    return group < 0 ? "muted" : `series-${group % SHAPES.length}`;
  };
  const logarithmic = (label) => axis({
    label,
    size: label === "TFLOP/s" ? 50 : 28,
    splits: (_, __, low, high) => oneTwoFive(low, high),
    filter: (_, ticks) => ticks,
    values: (_, ticks) => ticks.map(figure),
  });
  const drawDots = (plot) => paint(plot, (pen, pixel) => {
    pen.font = `${14 * pixel}px system-ui, sans-serif`;
    pen.textAlign = "center";
    pen.globalAlpha = 0.85;
    for (const dot of dots.toReversed()) {
      pen.fillStyle = colour(`series-${dot.group}`);
      pen.fillText(SHAPES[dot.group], plot.valToPos(dot.x, "x", true), plot.valToPos(dot.y, "y", true));
    }
  });
  const lines = roofs.map(([name], i) => ({
    stroke: colour(roofColour(name)), dash: DASHES[i % DASHES.length], width: 1.5, points: { show: false },
  }));
  const options = {
    height: 300,
    scales: { x: { time: false, distr: 3, range: () => x }, y: { distr: 3, range: () => y } },
    axes: [logarithmic("FLOP per byte"), logarithmic("TFLOP/s")],
    series: [{}, { paths: () => null, points: { show: false } }, ...lines],
    hooks: { draw: [drawDots] },
  };
  const heights = roofs.map(([, [peak, bandwidth]]) => corners.map((at) => Math.min(peak, at * bandwidth)));
  const key = [
    ...groups.map(([name], i) => [`${SHAPES[i % SHAPES.length]} ${name}`, `series-${i % SHAPES.length}`]),
    ...roofs.map(([name], i) => [`${DASH_KEYS[i % DASHES.length]} ${name} roof`, roofColour(name)]),
  ];
  const data = [corners, corners.map(() => y[0]), ...heights];
  return draw(element, options, data, key, "Point at a mark for its benchmark.", (plot, left, top) => {
    const distance = (dot) => Math.hypot(plot.valToPos(dot.x, "x") - left, plot.valToPos(dot.y, "y") - top);
    const dot = dots.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    return distance(dot) < 30 ? `${figure(dot.y)} TFLOP/s: ${dot.name}, ${dot.test}` : null;
  });
}

function oneTwoFive(low, high) {
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) {
    for (const step of high / low > 2000 ? [1] : [1, 2, 5]) ticks.push(step * 10 ** power);
  }
  return ticks.filter((tick) => low <= tick && tick <= high);
}

// Draws the page's charts of these kinds, and keeps them fitted to its width and colours.
function mount(kinds) {
  for (const element of document.querySelectorAll("[data-chart]")) {
    const chart = JSON.parse(element.dataset.chart);
    if (!(chart.kind in kinds)) continue;
    let plot = kinds[chart.kind](element, chart);
    new ResizeObserver(() => plot.setSize({ width: element.clientWidth, height: plot.height })).observe(element);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
      plot.destroy();
      element.replaceChildren();
      plot = kinds[chart.kind](element, chart);
    });
  }
}

mount({ trend, roofline });

for (const button of document.querySelectorAll("[data-copy]")) {
  button.hidden = !navigator.clipboard;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

for (const select of document.querySelectorAll("form select")) {
  select.addEventListener("change", () => select.form.requestSubmit());
}

for (const input of document.querySelectorAll("[data-filters]")) {
  const rows = [...document.getElementById(input.dataset.filters).tBodies[0].rows];
  input.hidden = false;
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    for (const row of rows) row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
  });
}

// On a narrow screen these tables' rows wrap, so that no failure hides beyond the edge.
const WRAPPED = "#grid, #tests, #runs, #benchmarks, #sides, #comparisons, #timeline, #changes, #accepted, #means";
for (const table of document.querySelectorAll(`table:is(${WRAPPED})`)) {
  const labels = [...table.tHead.rows[0].cells].map((cell) => cell.textContent.trim());
  for (const row of table.tBodies[0].rows) {
    for (const cell of row.querySelectorAll("td + *, th + *, .pick")) cell.dataset.label = labels[cell.cellIndex];
  }
  table.classList.add("wraps");
}

// On a narrow screen a strip of runs begins at its newest.
for (const strip of document.querySelectorAll(".strip")) strip.parentElement.scrollLeft = strip.scrollWidth;

// A running run's page renews itself, unless the reader is in the middle of something.
if ("refresh" in document.body.dataset) {
  const opened = () => document.querySelectorAll("details[open]").length;
  const atFirst = opened();
  setInterval(() => {
    const busy = opened() !== atFirst || document.activeElement.matches("input, select") || String(getSelection());
    if (!busy && !document.hidden) location.reload();
  }, 10000);
}
