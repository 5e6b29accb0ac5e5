// The chart of a kernel over its shapes. Only that page loads it, after pages.js.
"use strict";

function shapes(element, chart) {
  const count = chart.shapes.length;
  const { lines } = chart;
  // A line breaks where another group of shapes begins, unless groups have one shape each.
  const starts = new Set(chart.starts.length < count - 1 ? chart.starts : []);
  const places = chart.shapes.flatMap((_, index) => (starts.has(index) ? [index - 0.5, index] : [index]));
  const joined = chart.starts.length < count - 1;
  const values = lines.flatMap((line) => line.values).filter(Boolean);
  const ratios = chart.unit === "x";
  const low = values.reduce((a, b) => Math.min(a, b), ratios ? 1 : Infinity);
  const high = values.reduce((a, b) => Math.max(a, b), ratios ? 1 : 0);
  const logarithmic = high / low > (chart.unit === "Time" || ratios ? 8 : 1000);
  const margin = Math.max((high - low) * 0.1, 0.03);
  const range = logarithmic ? [low / 1.3, high * 1.3] : ratios ? [Math.max(0, low - margin), high + margin] : [0, high * 1.08];
  const text = (value) => {
    if (chart.unit !== "Time") return figure(value) + (ratios ? "x" : "");
    const [size, unit] = [[1, "s"], [1e-3, "ms"], [1e-6, "us"]].find(([size]) => value >= size * 0.9999) ?? [1e-9, "ns"];
    return value ? `${figure(value / size)} ${unit}` : "0";
  };
  const depth = Math.min(6, Math.max(1, chart.shapes[0].length));
  const widest = chart.shapes.reduce((most, shape) => Math.max(most, ...shape.map((part) => part.length)), 2);
  const hue = (line) => `series-${line.colour % SHAPES.length}`;
  const marks = (plot) => paint(plot, (pen, pixel) => {
    const { left, width } = plot.bbox;
    if (ratios) {
      pen.fillStyle = colour("text");
      pen.fillRect(left, plot.valToPos(1, "y", true), width, pixel);
    }
    // Where shapes are dense, only a point that no line reaches gets a mark.
    const dense = joined && (plot.scales.x.max - plot.scales.x.min) * 8 * pixel > width;
    pen.font = `${(dense ? 7 : 13) * pixel}px system-ui, sans-serif`;
    pen.textAlign = "center";
    for (const line of lines.toReversed()) {
      pen.fillStyle = colour(hue(line));
      line.values.forEach((value, i) => {
        const reached = (line.values[i - 1] && !starts.has(i)) || (line.values[i + 1] && !starts.has(i + 1));
        if (!value || (dense && reached) || i < plot.scales.x.min || i > plot.scales.x.max) return;
        pen.fillText(SHAPES[line.style % SHAPES.length], plot.valToPos(i, "x", true), plot.valToPos(value, "y", true));
      });
    }
  });
  const options = {
    height: 280 + 13 * depth,
    cursor: { drag: { x: count > 12, y: false }, points: { show: false }, y: false },
    scales: {
      x: { time: false, range: (_, first, last) => (count > 1 ? [Math.round(first) - 0.5, Math.round(last) + 0.5] : [-0.5, 0.5]) },
      y: { distr: logarithmic ? 3 : 1, range: () => range },
    },
    axes: [
      axis({
        space: 6.2 * widest + 6,
        size: 18 + 15 * depth,
        lineGap: 1.3,
        incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 1e4, 1e5, 1e6],
        values: (_, ticks) => ticks.map((i) => chart.shapes[i]?.slice(-depth).join("\n") ?? ""),
      }),
      axis({
        size: 62,
        ...(logarithmic && { splits: () => oneTwoFive(...range), filter: (_, ticks) => ticks }),
        values: (_, ticks) => ticks.map(text),
      }),
    ],
    series: [
      {},
      ...lines.map((line) => ({
        stroke: colour(hue(line)),
        dash: DASHES[line.style % DASHES.length],
        width: count > 200 ? 1 : 1.5,
        points: { show: false },
        ...(!joined && { paths: () => null }),
      })),
    ],
    hooks: { draw: [marks] },
  };
  const data = [places, ...lines.map((line) => places.map((at) => line.values[at] ?? null))];
  const key = lines.map((line) => [`${SHAPES[line.style % SHAPES.length]} ${line.label}`, hue(line)]);
  const hint = `Point at a shape for its figure.${count > 12 ? " Drag to zoom, and double-click to return." : ""}`;
  return draw(element, options, data, key, hint, (plot, left, top) => {
    const i = Math.round(plot.posToVal(left, "x"));
    const distance = (line) => Math.abs(plot.valToPos(line.values[i], "y") - top);
    const [line] = lines.filter((one) => one.values[i]).sort((a, b) => distance(a) - distance(b));
    const unit = ratios || chart.unit === "Time" ? "" : ` ${chart.unit}`;
    return line && `${text(line.values[i])}${unit}: ${[line.label, ...chart.shapes[i]].join(", ")}`;
  });
}

mount({ shapes });
