// Unpack the data, and connect the parts of the page.

async function unpack() {
  const bytes = Uint8Array.from(atob(d3.select("#data").text()), (character) => character.charCodeAt(0));
  const data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const spell = (table, ...columns) => columns.forEach((name) => (table[name] = table[name].map((id) => data.texts[id])));
  for (const line of data.timelines) spell(line, "lane", "op", "name");
  if (data.nodes) {
    spell(data.nodes, "op", "device", "cluster", "now");
    describeBodies(data);
  }
  return data;
}

/** Nodes are numbered body after body. A body's weight is the time of its own ops, without that of its callees. */
function describeBodies({ nodes, bodies }) {
  nodes.body = bodies.flatMap((body, number) => Array(body.size).fill(number));
  let first = 0;
  for (const body of bodies) {
    const members = d3.range(first, first + body.size), label = body.name ?? "top graph";
    Object.assign(body, { first, label, seconds: d3.sum(members, (n) => (nodes.callees[n].length ? 0 : nodes.seconds[n])) });
    body.callers = [];
    first += body.size;
  }
  nodes.callees.forEach((callees, n) => callees.forEach((number) => bodies[number].callers.push(n)));
  nodes.fullName = (n) => nodes.name[n] + (bodies[nodes.body[n]].name === null ? "" : `@${bodies[nodes.body[n]].name}`);
}

function drawExplorer(data) {
  if (!data.nodes) {
    d3.select("#explorer").remove();
    d3.select("#diagnosis").text(`The model has over ${count(data.most_nodes, "node")}, so ask about them with passman explain.`);
    return () => {};
  }
  const explorer = new Explorer(data);
  drawTables(data.tables, explorer);
  return (n) => explorer.choose(n);
}

unpack().then((data) => {
  const devices = new Set([...(data.nodes?.device ?? []), ...data.timelines.flatMap((line) => Object.keys(line.memory))]);
  d3.sort(devices).forEach(colourOf);
  drawFigures(data);
  drawPasses(data);
  const choose = drawExplorer(data), zoom = {};
  drawTimelines(data.timelines, choose, zoom);
  addEventListener("resize", () => drawTimelines(data.timelines, choose, zoom));
  document.body.dataset.ready = "true";
});
