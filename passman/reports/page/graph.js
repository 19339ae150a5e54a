// One level of the hierarchy at a time, laid out by dagre. However large the model, a level has few boxes.

const BOX_HEIGHT = 38, LEAST_SCALE = 0.8;
const SPACING = { nodesep: 14, edgesep: 8, ranksep: 20, marginx: 14, marginy: 14 };
const WEIGHTS = new Set(["_Arg", "Const", "VarHandleOp", "VariableV2", "Variable", "ReadVariableOp"]);

class GraphView {
  constructor({ nodes, bodies, clusters }, explorer) {
    Object.assign(this, { nodes, bodies, clusters, explorer, frame: d3.select("#graph").node() });
    const byWeight = d3.sort(d3.range(bodies.length), (b) => -bodies[b].seconds, (b) => -bodies[b].size);
    this.heaviestBody = byWeight[0];
    d3.select("#body").on("change", ({ target }) => explorer.openBody(+target.value))
      .selectAll("option").data(byWeight).join("option").attr("value", String)
      .text((b) => `${shortened(bodies[b].label, 40)} (${count(bodies[b].size, "node")})`);
    d3.select("#by-cluster").on("change", ({ target }) => explorer.setOptions({ byCluster: target.checked }));
    d3.select("#sources").on("change", ({ target }) => explorer.setOptions({ sources: target.checked }));
    const devices = d3.sort(new Set(nodes.device.filter(Boolean)));
    drawLegend(d3.select("#legend"), [
      ...devices.map((device) => [device, tint(colourOf(device)), `1px solid ${colourOf(device)}`]),
      ["compiled by XLA", "white", `2px solid ${XLA}`],
      ["removed by a pass", "white", `1px dashed ${NO_DEVICE}`],
    ]);
    d3.select("#legend").append("span").text("A dashed edge passes through nodes that are not shown.");
  }

  root({ body, byCluster, sources }) {
    const { nodes } = this, key = [body, byCluster, sources].join(), { first, size, label } = this.bodies[body];
    if (this.cached?.key !== key) {
      const all = d3.range(first, first + size), shown = sources ? all : all.filter((n) => !WEIGHTS.has(nodes.op[n]));
      this.cached = { key, group: rootGroup(nodes, label, shown.length ? shown : all, byCluster) };
    }
    return this.cached.group;
  }

  /** Go down from the root for as long as `next` picks a group among the parts. */
  descend(place, next) {
    const path = [];
    for (let group = this.root(place); ; ) {
      const parts = partsOf(this.nodes, group), part = next(parts, group);
      if (!part || isLeaf(part)) return path;
      path.push(parts.indexOf(part));
      group = part;
    }
  }

  /** A picture of one box says little, so start inside a group that holds nearly everything. */
  firstPath(place) {
    return this.descend(place, (parts, { members }) =>
      parts.length <= 3 && parts.find((part) => !part.isIdle && part.members.length >= 0.9 * members.length));
  }

  /** To the level that shows node `n` by itself. */
  pathTo(place, n) {
    return this.descend(place, (parts) => parts.find(({ members }) => members.includes(n)));
  }

  scroll() {
    return [this.frame.scrollLeft, this.frame.scrollTop];
  }

  /** A level that is on show already stays as it is, so that the reader keeps the place. */
  show(place, scroll) {
    const key = JSON.stringify([place.body, place.byCluster, place.sources, place.path]), isNew = key !== this.key;
    const hadFocus = document.activeElement.closest("#graph, #crumbs");
    this.key = key;
    if (isNew) this.draw(place);
    const boxes = d3.selectAll(".box").classed("chosen", ({ part }) => isLeaf(part) && part.members[0] === place.chosen);
    const focus = d3.select(".box.chosen").node() ?? (isNew ? d3.least(boxes, (box) => d3.select(box).datum().y) : null);
    if (scroll) this.frame.scrollTo(...scroll);
    else if (focus) this.bringIntoView(focus);
    if (isNew && hadFocus) focus?.focus({ preventScroll: true });
  }

  bringIntoView(element) {
    const box = element.getBoundingClientRect(), frame = this.frame.getBoundingClientRect();
    if (box.left >= frame.left && box.right <= frame.right && box.top >= frame.top && box.bottom <= frame.bottom) return;
    this.frame.scrollBy((box.left + box.right - frame.left - frame.right) / 2, (box.top + box.bottom - frame.top - frame.bottom) / 2);
  }

  draw(place) {
    const { nodes, frame, explorer } = this, { path } = place, groups = [this.root(place)];
    for (const position of path) groups.push(partsOf(nodes, groups.at(-1))[position]);
    hideTip();
    this.drawControls(place, groups);
    const parts = partsOf(nodes, groups.at(-1)), svg = d3.select("#graph svg").text("");
    if (!parts.length) return;
    const time = inOneUnit(d3.max(parts, (part) => this.seconds(part))), boxes = parts.map((part) => this.box(part, time));
    const layout = layOut(boxes, linksBetween(nodes, this.bodies[place.body], parts), frame.offsetWidth / LEAST_SCALE), { width, height } = layout.graph();
    const scale = Math.max(Math.min(1.1, frame.offsetWidth / width, frame.offsetHeight / height), LEAST_SCALE);
    svg.attr("viewBox", [0, 0, width, height]).attr("width", Math.floor(width * scale)).attr("height", Math.floor(height * scale));
    drawEdges(svg, layout.edges().map((edge) => layout.edge(edge)));
    const activate = (_, { part }) => (isLeaf(part) ? explorer.choose(part.members[0]) : explorer.go({ path: [...path, parts.indexOf(part)] }));
    drawBoxes(svg, d3.sort(boxes, ({ y }) => y, ({ x }) => x)).on("click", activate).on("keydown", (event, box) => {
      if (event.key === "Enter" || event.key === " ") event.preventDefault(), activate(event, box);
    });
  }

  drawControls({ body, byCluster, sources, path }, groups) {
    d3.select("#body").property("value", body);
    d3.select("#by-cluster").property("checked", byCluster);
    d3.select("#sources").property("checked", sources);
    d3.select("#crumbs").selectAll("button").data(groups).join("button").text(({ label }) => shortened(label, 48))
      .on("click", (_, group) => this.explorer.go({ path: path.slice(0, groups.indexOf(group)) }));
    const callers = d3.sort(this.bodies[body].callers, (n) => -this.nodes.in_step[n]);
    const list = d3.select("#callers").text("").property("hidden", !callers.length);
    list.append("span").attr("class", "hint").text("called by");
    drawLinks(list, callers, 2, this.nodes.fullName, (n) => this.explorer.choose(n));
  }

  seconds({ members }) {
    return d3.sum(members, (n) => this.nodes.seconds[n]);
  }

  /** The box of an XLA cluster has the figures of its row in the table, though it may reach into other functions. */
  box(part, time) {
    const { nodes } = this, { members } = part, seconds = this.seconds(part);
    const cluster = part.isCluster && this.clusters[nodes.cluster_number[members[0]]];
    const what = isLeaf(part) ? nodes.op[members[0]] : count(cluster ? cluster.nodes : members.length, "node");
    const when = cluster ? cluster.time : seconds && time(seconds);
    const title = shortened(part.label, 36), detail = shortened(what, 28) + (when ? ` · ${when}` : "");
    const remaining = members.filter((n) => !nodes.removed[n]);
    return {
      part, title, detail,
      width: 22 + Math.max(6.6 * title.length, 5.8 * detail.length), height: BOX_HEIGHT,
      devices: d3.sort(d3.rollups(remaining, (on) => on.length / remaining.length, (n) => nodes.device[n]), ([, share]) => -share),
      isCompiled: remaining.length > 0 && remaining.every((n) => nodes.cluster[n]),
    };
  }
}

/** One link for all the tensors between two parts. If only a way through hidden nodes joins them, it has none. */
function linksBetween(nodes, body, parts) {
  const partOf = new Map(parts.flatMap(({ members }, number) => members.map((n) => [n, number])));
  const tensors = parts.map(() => parts.map(() => 0));
  // Sets of parts are bit masks: those that reach each hidden node, and each part through hidden nodes, or openly.
  const reaching = new Int32Array(body.size), hidden = parts.map(() => 0), open = parts.map(() => 0);
  for (const n of (body.order ??= d3.sort(d3.range(body.first, body.first + body.size), (each) => nodes.rank[each]))) {
    const target = partOf.get(n);
    for (const input of nodes.inputs[n]) {
      const source = partOf.get(input), from = source === undefined ? reaching[input - body.first] : 1 << source;
      if (target === undefined) reaching[n - body.first] |= from;
      else if (source === undefined) hidden[target] |= from;
      else (open[target] |= from), tensors[source][target]++;
    }
  }
  const numbers = d3.range(parts.length);
  for (const via of numbers) for (const target of numbers) if (open[target] >> via & 1) open[target] |= open[via];
  return d3.cross(numbers, numbers, (source, target) => ({ source, target, tensors: tensors[source][target] }))
    .filter(({ source, target, tensors }) => source !== target && (tensors || (hidden[target] & ~open[target]) >> source & 1));
}

/** Give each box its `x` and `y`, and route the links. */
function layOut(boxes, links, room) {
  function flowing(rankdir) {
    const layout = new dagre.graphlib.Graph().setGraph({ rankdir, ...SPACING });
    boxes.forEach((box, number) => layout.setNode(number, box));
    for (const { source, target, tensors } of links) layout.setEdge(source, target, { tensors });
    dagre.layout(layout);
    return layout;
  }
  // Many boxes side by side are easier to read in a column, if the graph is shallow enough to go across.
  const downwards = flowing("TB"), { width } = downwards.graph();
  const ranks = new Set(boxes.map(({ y }) => y)).size;
  return width > room && ranks * d3.mean(boxes, (box) => box.width) < width / 2 ? flowing("LR") : downwards;
}

function drawEdges(svg, edges) {
  svg.append("marker").attr("id", "arrow").attr("viewBox", "0 0 8 8").attr("refX", 8).attr("refY", 4).attr("orient", "auto")
    .attr("markerUnits", "userSpaceOnUse").attr("markerWidth", 7).attr("markerHeight", 7)
    .append("path").attr("d", "M0,0L8,4L0,8z").attr("fill", "#8d97a9");
  const curve = d3.line(({ x }) => x, ({ y }) => y).curve(d3.curveBasis);
  svg.append("g").selectAll("path").data(edges).join("path").attr("class", "edge").attr("d", ({ points }) => curve(points))
    .classed("through", ({ tensors }) => !tensors).attr("marker-end", "url(#arrow)").attr("stroke-width", ({ tensors }) => Math.min(1.1 + Math.log10(tensors || 1), 3));
}

function drawBoxes(svg, boxes) {
  const groups = svg.append("g").selectAll("g").data(boxes).join("g").attr("class", "box").attr("tabindex", 0).attr("role", "button")
    .attr("transform", ({ x, y, width }) => `translate(${x - width / 2},${y - BOX_HEIGHT / 2})`);
  const addFace = (chosen) => chosen.append("rect").attr("rx", 7).attr("width", ({ width }) => width).attr("height", BOX_HEIGHT)
    .attr("fill", ({ devices }) => (devices.length ? tint(colourOf(devices[0][0])) : "white"))
    .attr("stroke", ({ devices, isCompiled }) => (isCompiled ? XLA : colourOf(devices[0]?.[0])))
    .attr("stroke-dasharray", ({ devices }) => (devices.length ? null : "4 3"));
  addFace(groups.filter(({ part }) => !isLeaf(part))).attr("x", 3).attr("y", 3).attr("opacity", 0.55); // a stack, for a group
  addFace(groups).attr("class", "face").attr("stroke-width", ({ isCompiled }) => (isCompiled ? 1.8 : 1));
  groups.filter(({ devices }) => devices.length > 1).each(function ({ devices, width }) {
    const ends = d3.cumsum(devices, ([, share]) => share), room = width - 14;
    d3.select(this).append("g").selectAll("rect").data(devices).join("rect").attr("fill", ([device]) => colourOf(device))
      .attr("x", ([, share], n) => 7 + (ends[n] - share) * room).attr("width", ([, share]) => share * room)
      .attr("y", BOX_HEIGHT - 5).attr("height", 3);
  });
  const addText = (y) => groups.append("text").attr("x", ({ width }) => width / 2).attr("y", y).attr("text-anchor", "middle");
  addText(16).style("font-weight", 600).text(({ title }) => title);
  addText(29).attr("class", "soft").text(({ detail }) => detail);
  groups.append("title").text(({ part }) => part.label + (isLeaf(part) ? "" : "\nClick to open"));
  return groups;
}
