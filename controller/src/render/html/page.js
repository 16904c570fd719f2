/** @param {Row} row */
function detail(row) {
  const disturbances = [...new Set(row.blocks.flatMap((block) => block[3]))];
  const order = report.loose ? "by file" : "in launch order";
  return [
    row.blocks.length > 0 && samples(row),
    caption(`Every sample ${order}, against the baseline's median of ${row.figures[2]}. A is the baseline and B the ` +
      "current build; a bar is a block's median, and ! marks a disturbance."),
    disturbances.length > 0 && [html("h3", {}, "Disturbances"), list(disturbances)],
    row.conditional.length > 0 && [
      html("h3", {}, "Each pair's own interval: conditional on its two processes, and never gated"),
      caption(row.conditional.join(" · ")),
    ],
    facts(flatten(row.work)),
  ];
}

// Only a page of rows is built at a time, which is what keeps thousands quick.
/** @param {Row[]} rows */
function rowTable(rows) {
  const PAGE = 100;
  const chart = forest(rows);
  const figure = (title, index, key) => ({ title, key, class: "figure", cell: (row) => row.figures[index] });
  const name = (title, key, style = "faint") => ({ title, key, class: style, cell: key });
  const columns = [
    { title: "Verdict", class: "verdict", key: (row) => row.rank, cell: (row) => row.verdict },
    report.hosts.length > 1 && name("Host", (row) => row.host),
    report.shows_configurations && name("Configuration", (row) => row.configuration),
    name("Case", (row) => row.name, "case"),
    { title: chart.ruler(), class: "plot", key: (row) => row.ratio, cell: chart.plot },
    figure("Change", 0, (row) => row.ratio),
    figure("95% interval", 1, (row) => row.interval?.upper),
    figure("Baseline", 2, (row) => row.medians[0]),
    figure("Current", 3, (row) => row.medians[1]),
    !report.loose && { title: "Pairs", class: "figure", key: (row) => row.pairs, cell: (row) => String(row.pairs) },
  ].filter(Boolean);

  const view = { column: columns[0], sign: 1, shown: PAGE, only: null };
  const opened = new Set(rows.slice(0, 1));
  const change = (update) => {
    Object.assign(view, { shown: PAGE, only: null }, update);
    draw();
  };
  const search = html("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name", oninput: () => change({}) });
  const verdicts = html("select", { "aria-label": "Filter by verdict", onchange: () => change({}) },
    html("option", { value: "" }, "All verdicts"),
    [...new Set(rows.map((row) => row.verdict))].map((verdict) => html("option", {}, verdict)));
  const count = html("span", { class: "faint", role: "status" });
  const more = html("button", { class: "more", onclick: () => change({ shown: view.only ? PAGE : view.shown * 3 }) });
  const body = html("tbody");
  const headings = columns.map((column) => {
    const sort = () => change({ column, sign: view.column === column ? -view.sign : column.class === "figure" ? -1 : 1 });
    const title = column.class === "plot" ? column.title : html("button", { onclick: sort }, column.title);
    return html("th", { scope: "col", class: column.class === "verdict" ? "" : column.class }, title);
  });

  function lines(row) {
    const open = () => html("tr", { class: "detail" }, html("td", { colspan: columns.length }, detail(row)));
    const toggle = () => {
      if (opened.delete(row)) line.nextSibling.remove();
      else {
        opened.add(row);
        line.after(open());
      }
      line.setAttribute("aria-expanded", opened.has(row));
    };
    const line = html("tr",
      { class: row.tone ?? "none", tabindex: 0, "aria-expanded": opened.has(row), onclick: toggle, onkeydown: (event) => event.key === "Enter" && toggle() },
      columns.map((column) => html("td", { class: column.class }, column.cell(row))));
    return opened.has(row) ? [line, open()] : [line];
  }

  const collator = new Intl.Collator("en", { numeric: true });
  function draw() {
    const words = search.value.toLowerCase().split(/\s+/);
    const matches = (row) => {
      const text = `${row.host} ${row.configuration} ${row.name}`.toLowerCase();
      return [row.verdict, ""].includes(verdicts.value) && words.every((word) => text.includes(word));
    };
    const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : (a ?? 0) - (b ?? 0));
    const chosen = view.only ? [view.only] : rows.filter(matches);
    chosen.sort((a, b) => view.sign * compare(view.column.key(a), view.column.key(b)));
    body.replaceChildren(...chosen.slice(0, view.shown).flatMap(lines));
    count.textContent = `${Math.min(view.shown, chosen.length)} of ${rows.length} shown`;
    more.textContent = view.only ? "Back to all rows" : "Show more";
    more.hidden = !view.only && chosen.length <= view.shown;
    const order = view.sign > 0 ? "ascending" : "descending";
    headings.forEach((heading, index) => heading.setAttribute("aria-sort", columns[index] === view.column ? order : "none"));
  }
  draw();

  const node = section("Rows",
    html("div", { class: "controls" }, search, verdicts, count),
    html("div", { class: "scroll tall" }, html("table", { class: "rows" }, html("thead", {}, html("tr", {}, headings)), body), more),
    caption(`The dashed line is the budget of ${report.budget}. A row passes when its whole interval is left of it. Select a row for its samples.`));
  const choose = (row) => {
    opened.add(row);
    change({ only: row });
    node.scrollIntoView();
  };
  return { node, choose };
}

/** @param {Table} table */
function plainTable({ title, columns, lines, captions }) {
  const cells = (tag, texts) => html("tr", {}, texts.map((text, index) => html(tag, { class: columns[index][1] }, text)));
  const table = html("table", {}, cells("th", columns.map((column) => column[0])), lines.map((line) => cells("td", line.cells)));
  return section(title, html("div", { class: "scroll" }, table), captions.map(caption));
}

/** @param {Host} host */
function receipts({ name, fingerprint, placements }) {
  const fill = () => build(node, {}, [
    placements.map(([configuration, placement]) => [html("h3", {}, `Placement of ${configuration}`), facts(flatten(placement))]),
    html("h3", {}, "Fingerprint"),
    facts(flatten(fingerprint)),
  ]);
  const node = html("details", { ontoggle: () => node.childElementCount === 1 && fill() }, html("summary", {}, name));
  node.open = report.hosts.length === 1;
  return node;
}

const rows = report.rows.map((row, rank) => ({ ...row, rank }));
const table = rows.length > 0 && rowTable(rows);
build(document.querySelector("main"), {}, [
  report.failures.map(([title, failure]) => section(title, html("pre", {}, failure))),
  report.advice.length > 0 && section("What would settle it", list(report.advice)),
  report.qualification && qualification(report.qualification),
  table && table.node,
  table && report.hosts.length > 1 && section("Hosts by cases",
    heatMap(rows.filter((row) => row.tone), table.choose),
    caption("Orange is worse and blue is better. ▲ marks a regression, and ◆ a row that is not settled.")),
  report.tables.map(plainTable),
  report.remarks.length > 0 && section("Notes", list(report.remarks)),
  report.hosts.length > 0 && section("Placement and fingerprints", report.hosts.map(receipts)),
  report.hashes.length > 0 && section("Hashes", facts(report.hashes)),
  report.limits.length > 0 && section("Limits", facts(report.limits)),
]);
