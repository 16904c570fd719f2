// Every axis is logarithmic, so that halving and doubling are equally far from no change.
/** @type {(value: number, low: number, high: number) => number} */
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
/** @type {(values: number[], share: number) => number} */
const quantile = (values, share) => Float64Array.from(values).sort()[Math.round(share * (values.length - 1))];
/** @param {number} ratio */
const percent = (ratio) =>
  ratio >= 10 ? `${ratio.toFixed(0)}×` : `${ratio > 1 ? "+" : ""}${Number((100 * (ratio - 1)).toFixed(1))}%`;

// Roundest first.
const ROUND_RATIOS = [
  100, 10, 0.1, 2, 0.5, 5, 0.2, 3, 1.5, 1.2, 0.8, 1.4, 0.6, 1.1, 0.9, 1.3, 0.7, 1.05, 0.95, 1.15, 0.85,
  1.02, 0.98, 1.01, 0.99, 1.005, 0.995, 1.002, 0.998,
];

// A position along `length` pixels for each ratio, and round ratios to label that are at least `gap` apart.
/** @param {number} low @param {number} high @param {number} length @param {number} gap */
function axis(low, high, length, gap) {
  const place = (ratio) => clamp((length * Math.log(ratio / low)) / Math.log(high / low), 0, length);
  const ticks = [1];
  for (const ratio of ROUND_RATIOS) {
    const clear = ticks.every((tick) => Math.abs(place(tick) - place(ratio)) >= gap);
    if (ratio > low && ratio < high && clear) ticks.push(ratio);
  }
  return { place, ticks };
}

// One scale for all rows. The widest twentieth may run off it, so that one wild interval does not flatten the rest.
/** @param {Row[]} rows */
function forest(rows) {
  const [width, margin, height] = [300, 18, 31];
  const intervals = rows.filter((row) => row.tone && row.interval).map((row) => row.interval);
  const low = Math.min(1 / report.limit, quantile(intervals.map((each) => each.lower), 0.05) || 1);
  const beyond = intervals.reduce((most, each) => Math.max(most, each.lower), report.limit ** 2);
  const high = Math.max(beyond, quantile(intervals.map((each) => each.upper), 0.95) || 1);
  const pad = Math.max(1.002, (high / low) ** 0.05);
  const [left, right] = [Math.max(low, 0.01) / pad, Math.min(high, 1000) * pad];
  const scale = axis(left, right, width - 2 * margin, 40);
  const x = (ratio) => margin + scale.place(ratio);
  const upright = (ratio, name) => svg("path", { class: name, d: `M${x(ratio)} 0V${height}` });
  const middle = height / 2;
  const cap = (ratio, off, inward) => `M${x(ratio) + (off ? inward : 0)} ${middle - 4}l${off ? `${-inward} 4l${inward} 4` : "0 8"}`;
  return {
    ruler: () =>
      svg("svg", { width, height: 18, role: "img", "aria-label": "Change" },
        scale.ticks.map((tick) => svg("text", { x: x(tick), y: 13, "text-anchor": "middle" }, percent(tick)))),
    plot: ({ ratio, interval }) =>
      svg("svg", { width, height, "aria-hidden": true },
        svg("rect", { class: "beyond", x: x(report.limit), width: width - x(report.limit), height }),
        upright(1, "zero"),
        upright(report.limit, "limit"),
        interval && [
          svg("path", {
            class: "span",
            d: `M${x(interval.lower)} ${middle}H${x(interval.upper)}` +
              cap(interval.lower, interval.lower < left, 5) + cap(interval.upper, interval.upper > right, -5),
          }),
          svg("circle", { class: "point", cx: x(ratio), cy: middle, r: 3.5 }),
        ]),
  };
}

// Each block is a column of its samples, in the order taken. Outliers are drawn on the frame.
/** @param {Row} row */
function samples(row) {
  const [width, height, left, top] = [1140, 190, 52, 10];
  const ratios = row.blocks.map((block) => block[4].map((sample) => sample / report.parts));
  const medians = ratios.map((block) => quantile(block, 0.5));
  const low = Math.min(quantile(ratios.flat(), 0.01), ...medians) / 1.004;
  const high = Math.max(quantile(ratios.flat(), 0.97), ...medians) * 1.004;
  const scale = axis(low, high, height, 30);
  const y = (ratio) => (top + height - scale.place(ratio)).toFixed(1);
  const step = (width - left) / row.blocks.length;
  const columns = row.blocks.map(([side, pair, slot, disturbances], index) => {
    const [start, span, block] = [left + (index + 0.15) * step, 0.7 * step, ratios[index]];
    const dots = block.map((ratio, round) => `M${(start + (span * (round + 0.5)) / block.length).toFixed(1)} ${y(ratio)}h.01`);
    const name = side ? "current" : "baseline";
    const unused = !report.loose && row.verdict !== "incomplete" && pair >= row.pairs;
    const where = report.loose ? `file ${pair + 1}` : `pair ${pair + 1}, slot ${slot}`;
    const story = [`${name}, ${where}: median ${percent(medians[index])}`, ...(unused ? ["after the decision"] : []), ...disturbances];
    const letter = (y, text) => svg("text", { x: start + span / 2, y, "text-anchor": "middle" }, text);
    return svg("g", { class: [name, unused ? "unused" : "", disturbances.length ? "disturbed" : ""].join(" ") },
      svg("title", {}, story.join("\n")),
      svg("rect", { class: "band", x: left + index * step, y: 0, width: step, height: height + 2 * top }),
      svg("path", { class: "dots", d: dots.join("") }),
      svg("path", { class: "median", d: `M${start} ${y(medians[index])}h${span}` }),
      letter(height + 2 * top + 12, side ? "B" : "A"),
      disturbances.length > 0 && letter(12, "!"));
  });
  const grid = scale.ticks.map((tick) => [
    svg("path", { class: tick === 1 ? "zero" : "grid", d: `M${left} ${y(tick)}H${width}` }),
    svg("text", { x: left - 8, y: y(tick), dy: 4, "text-anchor": "end" }, percent(tick)),
  ]);
  return svg("svg", { viewBox: `0 0 ${width} ${height + 2 * top + 16}`, role: "img", "aria-label": "Samples by block" }, grid, columns);
}

// Cases down, worst first, and hosts across.
/** @template {Cell} T @param {T[]} rows @param {(row: T) => unknown} choose */
function heatMap(rows, choose, limit = report.limit) {
  const hosts = [...new Set(rows.map((row) => row.host))].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const cases = new Map();
  for (const row of rows) {
    const name = report.shows_configurations ? `${row.configuration} / ${row.name}` : row.name;
    cases.set(name, (cases.get(name) ?? new Map()).set(row.host, row));
  }
  const dense = hosts.length > 14;
  const cell = (row) => {
    if (!row) return html("td");
    const strength = Math.log(row.ratio ?? 1) / Math.log(Math.max(limit, 1.01) ** 3);
    const shade = `var(${strength > 0 ? "--bad" : "--good"}) ${(55 * Math.min(1, Math.abs(strength))).toFixed(0)}%`;
    const style = `background:color-mix(in srgb,${shade},var(--panel))`;
    const title = `${row.host}: ${row.verdict}, ${row.figures[0]}`;
    return html("td", { class: row.tone, style, title, onclick: () => choose(row) }, !dense && row.figures[0]);
  };
  const line = ([name, byHost]) => html("tr", {}, html("th", { scope: "row" }, name), hosts.map((host) => cell(byHost.get(host))));
  return html("div", { class: `scroll tall heat${dense ? " dense" : ""}` },
    html("table", {},
      html("thead", {}, html("tr", {}, html("th"), hosts.map((host) => html("th", { scope: "col" }, host)))),
      html("tbody", {}, [...cases].map(line))));
}
