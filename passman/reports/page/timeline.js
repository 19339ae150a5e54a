// The timelines of the input and the output, and their memory, over one time axis. A canvas holds the spans.

const LEFT = 132, RIGHT = 26, LANE = 26, GAP = 4, HEADING = 22, MEMORY = 96, AXIS = 22;

/** `zoom` outlives the drawing, which a resize replaces. */
function drawTimelines(timelines, choose, zoom) {
  const root = d3.select("#timeline").text("");
  if (!timelines.length) return root.append("p").attr("class", "note").text("This cluster gives no timeline.");

  const lanes = lanesOf(timelines), width = root.node().clientWidth;
  const memoryTop = lanes.at(-1).top + LANE + HEADING + 12, height = memoryTop + MEMORY + AXIS;
  const end = d3.max(timelines, endOf);
  const x = d3.scaleLinear([0, end], [LEFT, width - RIGHT]);
  const canvas = root.append("canvas").style("width", `${width}px`).style("height", `${height}px`)
    .attr("width", width * devicePixelRatio).attr("height", height * devicePixelRatio).node();
  const svg = root.append("svg").attr("width", width).attr("height", height).attr("tabindex", 0)
    .attr("aria-label", "Timeline. The arrow keys pick a span, Enter explains it, and +, - and 0 zoom.");
  const axis = svg.append("g").attr("class", "axis").attr("transform", `translate(0,${height - AXIS})`);
  labelLanes(svg, lanes);
  const drawMemory = memoryChart(svg, timelines, x, memoryTop), cursor = svg.append("rect").attr("class", "cursor");

  function zoomTo([from, to]) {
    const length = Math.min(Math.max(to - from, end * 1e-6), end), start = Math.max(Math.min(from, end - length), 0);
    x.domain((zoom.domain = [start, start + length]));
    cursor.attr("width", 0);
    const [scale, unit] = TIME_UNITS.find(([least]) => start + length >= least) ?? TIME_UNITS.at(-1), tick = (t) => `${d3.format(",.6~r")(t / scale)} ${unit}`;
    const ticks = d3.axisBottom(x).ticks(6).tickSize(4).tickFormat((t) => (t ? tick(t) : "0"));
    axis.call(ticks).attr("font-family", null);
    paintSpans(canvas, lanes, x);
    drawMemory();
  }

  const brushed = svg.append("g"), brush = d3.brushX().extent([[LEFT, 0], [width - RIGHT, height - AXIS]]);
  let pointed = null;
  brush.on("end", ({ selection, sourceEvent }) => {
    if (!sourceEvent) return;
    if (selection) zoomTo(selection.map(x.invert));
    else if (pointed && pointed.line.node[pointed.n] >= 0) choose(pointed.line.node[pointed.n]);
    brushed.call(brush.clear);
  });
  brushed.call(brush).on("mouseleave", hideTip).on("mousemove", (event) => {
    if (!(pointed = spanAt(lanes, x, ...d3.pointer(event)))) return hideTip();
    showTip(event, describeSpan(pointed));
  });

  const zoomBy = (factor, at = d3.mean(x.domain())) => zoomTo(x.domain().map((time) => at + (time - at) * factor));
  const zooms = { "+": (at) => zoomBy(0.5, at), "-": (at) => zoomBy(2, at), 0: () => zoomTo([0, end]) };
  d3.selectAll("#time [data-key]").on("click", ({ target }) => zooms[target.dataset.key]());
  listenToKeys(svg, cursor, { lanes, x, zooms, zoomTo, choose });
  zoomTo(zoom.domain ?? [0, end]);
  drawLegend(root.append("div").attr("class", "legend"), timelineLegend(timelines, lanes));
  const leftOut = d3.sum(timelines, (line) => line.left_out);
  if (leftOut) root.append("p").attr("class", "note").text(`The shortest ${count(leftOut, "span")} are not drawn.`);
}

/** The arrow keys move a cursor along a lane, and to the span nearest in time in the next one. */
function listenToKeys(svg, cursor, { lanes, x, zooms, zoomTo, choose }) {
  let lane = 0, position = -1;
  svg.on("blur", () => (hideTip(), cursor.attr("width", 0))).on("keydown", (event) => {
    const { key } = event, along = { ArrowLeft: -1, ArrowRight: 1 }[key], across = { ArrowUp: -1, ArrowDown: 1 }[key];
    if (event.ctrlKey || event.metaKey || event.altKey || !(along || across || zooms[key] || key === "Enter")) return;
    event.preventDefault();
    const time = lanes[lane].line.start[lanes[lane].spans[Math.max(position, 0)]];
    lane = Math.max(Math.min(lane + (across ?? 0), lanes.length - 1), 0);
    const { line, spans, top, rowHeight } = lanes[lane];
    position = across ? d3.leastIndex(spans, (n) => Math.abs(line.start[n] - time)) : position + (along ?? 0);
    const n = spans[(position = Math.max(Math.min(position, spans.length - 1), 0))], start = line.start[n];
    zooms[key]?.(start);
    const [from, to] = x.domain();
    if (start < from || start > to) zoomTo([start - (to - from) / 2, start + (to - from) / 2]);
    const box = cursor.attr("x", x(start)).attr("y", top + line.row[n] * rowHeight).attr("height", rowHeight)
      .attr("width", Math.max(x(Math.min(start + line.seconds[n], x.domain()[1])) - x(start), 2)).node().getBoundingClientRect();
    if (key === "Enter" && line.node[n] >= 0) choose(line.node[n]);
    else showTip({ clientX: box.left, clientY: box.bottom }, describeSpan({ line, n }));
  });
}

function describeSpan({ line, n }) {
  return `${line.name[n]}\n${line.op[n]}${line.compiled[n] ? ", compiled" : ""}: ${duration(line.seconds[n])}`;
}

function endOf(line) {
  return d3.max(line.start, (start, n) => start + line.seconds[n]);
}

function lanesOf(timelines) {
  const lanes = [];
  let top = 0;
  for (const line of timelines) {
    top += HEADING;
    const byLane = d3.groups(d3.range(line.start.length), (n) => line.lane[n]);
    for (const [name, spans] of d3.sort(byLane, ([name]) => name.includes(" -> "), ([name]) => name)) {
      const isFirst = lanes.at(-1)?.line !== line, rowHeight = LANE / (d3.max(spans, (n) => line.row[n]) + 1);
      lanes.push({ line, name, spans, top, isFirst, rowHeight });
      top += LANE + GAP;
    }
  }
  return lanes;
}

function labelLanes(svg, lanes) {
  for (const { line, name, top, isFirst } of lanes) {
    if (isFirst) {
      const overhead = line.step_seconds - endOf(line), how = line.measured ? "measured" : "predicted";
      const heading = svg.append("text").attr("y", top - 6);
      heading.append("tspan").style("font-weight", 600).text(line.title);
      heading.append("tspan").attr("class", "soft").attr("x", LEFT).text(`${duration(line.step_seconds)} ${how}` +
        (overhead > 0.01 * line.step_seconds ? `, of which ${duration(overhead)} is spent outside the graph` : ""));
    }
    svg.append("text").attr("class", "soft").attr("x", LEFT - 9).attr("y", top + LANE / 2 + 4).attr("text-anchor", "end")
      .text(shortened(name.replace(" -> ", " → "), 21)).append("title").text(name);
  }
}

function paintSpans(canvas, lanes, x) {
  const pen = canvas.getContext("2d"), [left, right] = x.range();
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  for (const { line, name, spans, top, rowHeight } of lanes) {
    pen.fillStyle = "#f3f5f9";
    pen.fillRect(left, top, right - left, LANE);
    const colour = colourOf(name);
    for (const n of spans) {
      const from = Math.max(x(line.start[n]), left), width = Math.min(x(line.start[n] + line.seconds[n]), right) - from;
      if (width <= 0) continue;
      pen.fillStyle = line.compiled[n] ? XLA : colour;
      // A wide span gets a gap after it, and a narrow one enough width to be seen.
      pen.fillRect(from, top + line.row[n] * rowHeight, width > 3 ? width - 1 : Math.max(width, 0.2), rowHeight - (rowHeight > 4));
    }
  }
}

function spanAt(lanes, x, px, py) {
  const lane = lanes.find(({ top }) => py >= top && py < top + LANE);
  if (!lane) return null;
  const { line, spans, top, rowHeight } = lane, row = Math.floor((py - top) / rowHeight);
  const [from, to] = [x.invert(px - 1), x.invert(px + 1)];
  const near = spans.filter((n) => line.row[n] === row && line.start[n] <= to && line.start[n] + line.seconds[n] >= from);
  return near.length ? { line, n: d3.greatest(near, (n) => line.seconds[n]) } : null;
}

/** Set up the chart, and return a function that draws its curves for the present zoom. */
function memoryChart(svg, timelines, x, top) {
  const curves = timelines.flatMap((line) =>
    Object.entries(line.memory).map(([device, points]) => ({ device, points, isLast: line === timelines.at(-1) })));
  const most = d3.max(curves, ({ points }) => d3.max(points, ([, bytes]) => bytes)) || 1;
  const y = d3.scaleLinear([0, most], [top + MEMORY, top]).nice(3), [left, right] = x.range();
  svg.append("text").attr("y", top - 12).style("font-weight", 600).text("Memory in use");
  svg.append("g").attr("class", "axis").attr("transform", `translate(${left},0)`)
    .call(d3.axisLeft(y).ticks(3).tickSize(left - right).tickPadding(9).tickFormat(size)).attr("font-family", null);
  svg.append("clipPath").attr("id", "plot").append("rect").attr("x", left).attr("width", right - left).attr("height", "100%");
  const paths = svg.append("g").attr("clip-path", "url(#plot)").selectAll("path").data(curves).join("path")
    .attr("fill", "none").attr("stroke", ({ device }) => colourOf(device)).attr("stroke-width", 1.4)
    .attr("stroke-opacity", ({ isLast }) => (isLast ? 1 : 0.3));
  const line = d3.line(([time]) => x(time), ([, bytes]) => y(bytes)).curve(d3.curveStepAfter);
  return () => paths.attr("d", ({ points }) => line(points));
}

function timelineLegend(timelines, lanes) {
  const entries = new Map(lanes.map(({ name }) => [name.includes(" -> ") ? "transfer" : name, colourOf(name)]));
  if (timelines.some((line) => line.compiled.includes(1))) entries.set("compiled by XLA", XLA);
  if (timelines.length > 1) entries.set("pale curve: memory of the input", "#c9d3e3");
  return entries;
}
