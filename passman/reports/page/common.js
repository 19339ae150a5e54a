// What the parts of the page share. Text from the model enters the page only through d3's `text`.

const XLA = "#7c4dff", TRANSFER = "#e5893c", NO_DEVICE = "#9aa3b2";
const deviceColour = d3.scaleOrdinal(["#3b7be0", "#22a06b", "#d9a013", "#dd5a82", "#1aa6b7", "#8c6d4f"]);

function colourOf(device) {
  return !device ? NO_DEVICE : device.includes(" -> ") ? TRANSFER : deviceColour(device);
}

function tint(colour) {
  return d3.interpolateRgb(colour, "white")(0.85);
}

function scaled(value, units) {
  const [scale, unit] = units.find(([least]) => value >= least) ?? units.at(-1);
  return `${d3.format(",.3~r")(value / scale)} ${unit}`;
}

const duration = (seconds) => scaled(seconds, [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]]);
const size = (bytes) => scaled(bytes, [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]]);
const count = (number, noun) => `${d3.format(",")(number)} ${noun}${number === 1 ? "" : "s"}`;

function shortened(text, most) {
  return text.length <= most ? text : `…${text.slice(1 - most)}`;
}

function showTip(event, text) {
  const tip = d3.select("#tip").text(text).property("hidden", false);
  const left = Math.min(event.clientX + 12, innerWidth - tip.node().offsetWidth - 20);
  tip.style("left", `${left}px`).style("top", `${event.clientY + 14}px`);
}

function hideTip() {
  d3.select("#tip").property("hidden", true);
}

function drawLegend(parent, entries) {
  const items = parent.selectAll("span").data(entries).join("span");
  items.append("i").style("background", ([, fill]) => fill).style("border", ([, , border]) => border ?? null);
  items.append("b").style("font-weight", "inherit").text(([label]) => label);
}
