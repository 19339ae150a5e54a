// The headline figures, the passes, and the tables of the diagnosis.

const FIRST_ROWS = 10;

function drawFigures({ figures, assumptions }) {
  const cards = d3.select("#figures").selectAll("div").data(figures).join("div");
  cards.append("b").attr("class", ([, , mood]) => mood || null).text(([figure]) => figure);
  cards.append("span").attr("class", "hint").text(([, label]) => label);
  d3.select("#assumptions").property("hidden", !assumptions.length).select("ul").selectAll("li").data(assumptions).join("li").text(String);
}

function drawPasses({ passes, decisions = [] }) {
  const list = d3.select("#pass-list"), flat = (rows) => rows.flatMap((row) => [row, ...flat(row.rows)]);
  const longest = d3.max(flat(passes), (row) => row.seconds);

  function addRow(parent, row, depth) {
    const isIdle = row.outcome === "unchanged" && !flat([row]).some((each) => each.notes.length);
    const block = parent.append(row.rows.length ? "details" : "div").classed("idle", isIdle).classed("alternative", row.is_alternative);
    block.property("open", row.is_alternative ? row.outcome === "kept" : row.outcome === "kept" || row.rows.some((each) => each.is_alternative));
    const head = row.rows.length ? block.append("summary") : block;
    const line = head.append("div").attr("class", `pass ${row.outcome}`).attr("title", row.title || row.name);
    line.append("span").style("padding-left", `${12 * depth}px`).text(row.name);
    const track = line.append("span");
    if (row.seconds) track.append("i").attr("class", "fill").style("width", `${(100 * row.seconds) / longest}%`);
    line.append("span").attr("class", "time").classed("measured", row.is_measured).text(row.time);
    line.append("span").attr("class", "pill").text(row.outcome);
    for (const note of row.notes) head.append("p").attr("class", "note").style("padding-left", `${12 * depth + 12}px`).text(note);
    for (const inner of row.rows) addRow(block, inner, depth + 1);
  }

  for (const row of passes) addRow(list, row, 0);
  const legend = flat(passes).some((row) => row.is_measured) ? ["Times in bold are measured, and the others predicted."] : [];
  list.append("div").attr("class", "decisions").selectAll("p").data([...legend, ...decisions]).join("p").attr("class", "note").text(String);
  d3.select("#all-passes").on("change", ({ target }) => list.classed("all", target.checked));
}

function drawTables(tables, explorer) {
  function addText(parent, { text, node, cluster }) {
    if (node < 0) return text && parent.append("p").text(text);
    parent.append("p").append("button").attr("class", "name").text(text)
      .on("click", () => (cluster ? explorer.list(cluster) : explorer.choose(node)));
  }

  for (const { title, headers, rows, note } of tables) {
    const block = d3.select("#diagnosis").append("div").classed("empty", !rows.length);
    block.append("h2").text(title);
    const kind = (column) => (headers[column].startsWith(">") ? "number" : null);
    if (rows.length) {
      const holder = block.append("div"), table = holder.append("table").classed("worded", rows.some((row) => row.length > headers.length));
      if (headers.some(Boolean)) {
        table.append("tr").selectAll("th").data(headers).join("th")
          .attr("class", (_, column) => kind(column)).text((header) => header.replace(/^>/, ""));
      }
      paged(holder, rows, FIRST_ROWS, (shown) => table.selectAll("tr.row").data(shown).enter().append("tr").attr("class", "row").each(function (row) {
        const cells = d3.select(this).selectAll("td").data(headers).join("td").attr("class", (_, n) => kind(n)).nodes();
        row.forEach((cell, column) => addText(d3.select(cells[Math.min(column, cells.length - 1)]), cell));
      }), 50);
    }
    if (note) block.append("p").attr("class", "note").text(note);
  }
}
