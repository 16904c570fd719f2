// A qualification's hosts, and its heat map. Each cell is shaded by its distance from the host's peers.
/** @param {Page["qualification"]} qualification */
function qualification({ hosts, cells, limit }) {
  const rows = (line) => html("tr", { class: line.tone }, line.cells.map((text, index) => html("td", { class: hosts.columns[index][1] }, text)));
  const titles = html("tr", {}, hosts.columns.map(([title, kind]) => html("th", { class: kind === "figure" ? kind : "" }, title)));
  const chosen = html("p", { role: "status" }, "Select a cell for its limit and repeats.");
  const choose = (cell) => (chosen.textContent = `${cell.host}, ${cell.name}: ${cell.figures[0]}; ${cell.verdict}.`);
  return [
    section("Hosts", html("div", { class: "scroll" }, html("table", {}, titles, hosts.lines.map(rows))),
      caption("A host's distance from its peers, the hosts with its fingerprint, is the geometric mean over its rows.")),
    cells.length > 0 && section("Rows by hosts", heatMap(cells, choose, limit), chosen,
      caption("Each cell is a median and its distance from its peers. Orange is worse than they are and blue is better; " +
        "without peers, than the reference. ▲ marks a miss in every repeat, and ◆ a row that is not settled.")),
  ];
}
