// The headline figures, the passes, and the tables of the diagnosis.

function drawFigures({ before, after, changed, nodes }) {
  const figures = [];
  const change = (format, old, now) => (format(old) === format(now) ? format(now) : `${format(old)} → ${format(now)}`);
  if (before && after) {
    const how = after.measured ? "measured" : "predicted", gain = before.step_seconds / after.step_seconds;
    figures.push([change(duration, before.step_seconds, after.step_seconds), `step, ${how}`]);
    if (!changed) figures.push(["unchanged", "model"]);
    else if (isFinite(gain)) figures.push([`${gain.toFixed(2)}×`, "speed-up", gain > 1.005 ? "good" : gain < 0.995 ? "bad" : ""]);
    const [old, now] = [before, after].map((cost) => d3.max(Object.values(cost.peak_bytes)));
    if (old && now) figures.push([change(size, old, now), "peak memory", after.out_of_memory.length ? "bad" : ""]);
    if (after.warm_up_seconds) figures.push([duration(after.warm_up_seconds), "warm-up, once"]);
  }
  if (nodes) {
    const compiled = d3.sum(nodes.cluster, (name) => name !== "");
    figures.push([`${d3.format(",")(compiled)} of ${d3.format(",")(nodes.name.length)}`, "nodes compiled"]);
  }
  const cards = d3.select("#figures").selectAll("div").data(figures).join("div");
  cards.append("b").attr("class", ([, , mood]) => mood || null).text(([figure]) => figure);
  cards.append("span").attr("class", "hint").text(([, label]) => label);

  const assumed = after?.assumptions ?? [];
  d3.select("#assumptions").property("hidden", !assumed.length).select("ul").selectAll("li").data(assumed).join("li").text(String);
}

function drawPasses({ passes, before, decisions = [] }, showAll) {
  const list = d3.select("#pass-list").text("");
  const shown = passes.filter((pass) => showAll || pass.changed || (pass.kept && pass.depth === 0));
  const longest = d3.max([before?.step_seconds, ...shown.map((pass) => pass.cost_after)]);

  function addRow(parent, { name, depth, cost_after, measured, text, seconds }, outcome) {
    const row = parent.append("div").attr("class", `pass ${outcome}`);
    row.append("span").style("padding-left", `${12 * depth}px`).text(name);
    const track = row.append("span");
    if (cost_after) track.append("i").attr("class", "fill").style("width", `${(100 * cost_after) / longest}%`);
    row.append("span").attr("class", "time").text(cost_after ? duration(cost_after) : "");
    row.append("span").attr("class", "pill").text(outcome);
    const price = cost_after ? `; the step time is ${measured ? "measured" : "predicted"}` : "";
    if (text) row.attr("title", `${text}\nran for ${duration(seconds)}${price}`);
  }
  const outcomeOf = (pass) => (!pass.changed ? "unchanged" : pass.kept ? "kept" : "undone");

  if (before) addRow(list, { name: "the input model", depth: 0, cost_after: before.step_seconds }, "input");
  for (const run of runsOf(shown, (pass) => pass.verdict)) {
    let parent = list;
    if (run[0].verdict) {
      parent = list.append("details");
      const last = run.findLast((pass) => pass.depth === run[0].depth);
      addRow(parent.append("summary"), { ...last, name: last.alternative, text: "" }, "undone");
      parent.append("p").attr("class", "note").text(last.verdict);
    }
    for (const pass of run) addRow(parent, { ...pass, depth: pass.depth + (pass.verdict ? 1 : 0) }, outcomeOf(pass));
  }
  list.append("div").attr("class", "decisions").selectAll("p").data(decisions).join("p").attr("class", "note").text(String);
}

function runsOf(items, key) {
  const runs = [];
  for (const item of items) {
    if (runs.length && key(runs.at(-1)[0]) === key(item)) runs.at(-1).push(item);
    else runs.push([item]);
  }
  return runs;
}

function drawTables(tables, choose) {
  const addText = (parent, { text, node }) =>
    node < 0 ? parent.append("p").text(text)
      : parent.append("p").append("button").attr("class", "name").text(text).on("click", () => choose(node));

  for (const { title, headers, rows, note } of tables) {
    const block = d3.select("#diagnosis").append("div").classed("empty", !rows.length);
    block.append("h2").text(title);
    const table = rows.length ? block.append("table").classed("worded", rows[0].length > headers.length) : d3.select(null);
    const kind = (column) => (headers[column].startsWith(">") ? "number" : null);
    if (headers.some(Boolean)) {
      table.append("tr").selectAll("th").data(headers).join("th")
        .attr("class", (_, column) => kind(column)).text((header) => header.replace(/^>/, ""));
    }
    for (const row of rows) {
      const cells = table.append("tr").selectAll("td").data(headers).join("td").attr("class", (_, n) => kind(n)).nodes();
      row.forEach((cell, column) => addText(d3.select(cells[Math.min(column, cells.length - 1)]), cell));
    }
    if (note) block.append("p").attr("class", "note").text(note);
  }
}
