// One level of the hierarchy at a time, laid out by dagre. However large the model, a level has few boxes.

const BOX_HEIGHT = 38, LEAST_SCALE = 0.8;
const SPACING = { nodesep: 14, edgesep: 8, ranksep: 20, marginx: 14, marginy: 14 };
const WEIGHTS = new Set(["_Arg", "Const", "VarHandleOp", "VariableV2", "Variable", "ReadVariableOp"]);

class GraphView {
  constructor({ nodes, bodies }, choose) {
    Object.assign(this, { nodes, bodies, choose, chosen: -1 });
    const byWeight = d3.sort(d3.range(bodies.length), (b) => -bodies[b].seconds, (b) => -bodies[b].size);
    d3.select("#body").selectAll("option").data(byWeight).join("option").attr("value", String)
      .text((b) => `${shortened(bodies[b].label, 40)} (${count(bodies[b].size, "node")})`);
    d3.selectAll("#body, #by-cluster, #sources").on("change", () => this.open([this.root()]));
    const devices = d3.sort(new Set(nodes.device.filter(Boolean)));
    drawLegend(d3.select("#legend"), [
      ...devices.map((device) => [device, tint(colourOf(device)), `1px solid ${colourOf(device)}`]),
      ["compiled by XLA", "white", `2px solid ${XLA}`],
      ["removed by a pass", "white", `1px dashed ${NO_DEVICE}`],
    ]);
    this.open(this.firstView());
  }

  root() {
    const { nodes } = this, body = this.bodies[d3.select("#body").property("value")];
    const all = d3.range(body.first, body.first + body.size);
    const shown = d3.select("#sources").property("checked") ? all : all.filter((n) => !WEIGHTS.has(nodes.op[n]));
    return rootGroup(nodes, body.label, shown.length ? shown : all, d3.select("#by-cluster").property("checked"));
  }

  /** A picture of one box says little, so start inside a group that holds nearly everything. */
  firstView() {
    const path = [this.root()];
    for (;;) {
      const parts = partsOf(this.nodes, path.at(-1)), largest = d3.greatest(parts, (part) => part.members.length);
      if (!largest || isLeaf(largest) || largest.isIdle || parts.length > 3) return path;
      if (largest.members.length < 0.9 * path.at(-1).members.length) return path;
      path.push(largest);
    }
  }

  /** Open the level that shows node `n` by itself. */
  reveal(n) {
    this.chosen = n;
    d3.select("#body").property("value", this.nodes.body[n]);
    if (WEIGHTS.has(this.nodes.op[n])) d3.select("#sources").property("checked", true);
    const path = [this.root()];
    for (;;) {
      const part = partsOf(this.nodes, path.at(-1)).find(({ members }) => members.includes(n));
      if (isLeaf(part)) return this.open(path);
      path.push(part);
    }
  }

  openBody(number) {
    d3.select("#body").property("value", number);
    this.open(this.firstView());
  }

  open(path) {
    hideTip();
    d3.select("#crumbs").selectAll("button").data(path).join("button")
      .text(({ label }) => shortened(label, 48)).on("click", (_, group) => this.open(path.slice(0, path.indexOf(group) + 1)));
    const boxes = partsOf(this.nodes, path.at(-1)).map((part) => this.box(part));
    const frame = d3.select("#graph").node(), layout = this.layOut(boxes, frame.offsetWidth / LEAST_SCALE);
    const { width, height } = layout.graph();
    const scale = Math.max(Math.min(1.1, frame.offsetWidth / width, frame.offsetHeight / height), LEAST_SCALE);
    const svg = d3.select("#graph svg").text("");
    if (!boxes.length) return;
    svg.attr("viewBox", [0, 0, width, height]).attr("width", Math.floor(width * scale)).attr("height", Math.floor(height * scale));
    drawEdges(svg, layout.edges().map((edge) => layout.edge(edge)));
    const activate = (_, { part }) => (isLeaf(part) ? this.choose(part.members[0]) : this.open([...path, part]));
    drawBoxes(svg, boxes).classed("chosen", (box) => box.isChosen).on("click", activate)
      .on("keydown", (event, box) => event.key === "Enter" && activate(event, box));
    const focus = boxes.find((box) => box.isChosen) ?? d3.least(boxes, (box) => box.y);
    frame.scrollTo(focus.x * scale - frame.clientWidth / 2, focus.y * scale - frame.clientHeight / 2);
  }

  box(part) {
    const { nodes } = this, { members } = part, seconds = d3.sum(members, (n) => nodes.seconds[n]);
    const what = isLeaf(part) ? nodes.op[members[0]] : count(members.length, "node");
    const title = shortened(part.label, 36), detail = shortened(what, 28) + (seconds ? ` · ${duration(seconds)}` : "");
    const remaining = members.filter((n) => !nodes.removed[n]);
    return {
      part, title, detail,
      width: 22 + Math.max(6.6 * title.length, 5.8 * detail.length), height: BOX_HEIGHT,
      devices: d3.sort(d3.rollups(remaining, (on) => on.length / remaining.length, (n) => nodes.device[n]), ([, share]) => -share),
      isCompiled: remaining.length > 0 && remaining.every((n) => nodes.cluster[n]),
      isChosen: isLeaf(part) && members[0] === this.chosen,
    };
  }

  /** Give each box its `x` and `y`, and route one edge for all the tensors between two boxes. */
  layOut(boxes, room) {
    const boxOf = new Map(boxes.flatMap(({ part }, number) => part.members.map((n) => [n, number])));
    const links = new Map();
    for (const [n, target] of boxOf) {
      for (const source of this.nodes.inputs[n].map((input) => boxOf.get(input))) {
        const key = source * boxes.length + target;
        if (source !== undefined && source !== target) links.set(key, (links.get(key) ?? 0) + 1);
      }
    }
    function flowing(rankdir) {
      const layout = new dagre.graphlib.Graph().setGraph({ rankdir, ...SPACING });
      boxes.forEach((box, number) => layout.setNode(number, box));
      for (const [key, tensors] of links) layout.setEdge(Math.floor(key / boxes.length), key % boxes.length, { tensors });
      dagre.layout(layout);
      return layout;
    }
    // Many boxes side by side are easier to read in a column, if the graph is shallow enough to go across.
    const downwards = flowing("TB"), { width } = downwards.graph();
    const ranks = new Set(boxes.map(({ y }) => y)).size;
    return width > room && ranks * d3.mean(boxes, (box) => box.width) < width / 2 ? flowing("LR") : downwards;
  }
}

function drawEdges(svg, edges) {
  svg.append("marker").attr("id", "arrow").attr("viewBox", "0 0 8 8").attr("refX", 8).attr("refY", 4).attr("orient", "auto")
    .attr("markerUnits", "userSpaceOnUse").attr("markerWidth", 7).attr("markerHeight", 7)
    .append("path").attr("d", "M0,0L8,4L0,8z").attr("fill", "#8d97a9");
  const curve = d3.line(({ x }) => x, ({ y }) => y).curve(d3.curveBasis);
  svg.append("g").selectAll("path").data(edges).join("path").attr("class", "edge").attr("d", ({ points }) => curve(points))
    .attr("marker-end", "url(#arrow)").attr("stroke-width", ({ tensors }) => Math.min(1.1 + Math.log10(tensors), 3));
}

function drawBoxes(svg, boxes) {
  const groups = svg.append("g").selectAll("g").data(boxes).join("g").attr("class", "box").attr("tabindex", 0)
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
