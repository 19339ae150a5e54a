// What the parts of the page share. Text from the model enters the page only through d3's `text`.

const XLA = "#7c4dff", TRANSFER = "#e5893c", NO_DEVICE = "#9aa3b2";
const TIME_UNITS = [[1, "s"], [1e-3, "ms"], [1e-6, "us"]];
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

/** How to write a column of times, given its largest. The rule is that of the tables. */
function inOneUnit(largest) {
  const [scale, unit] = TIME_UNITS.find(([least]) => largest >= least) ?? TIME_UNITS.at(-1);
  const places = 1 + (largest < 100 * scale), least = 0.1 ** places;
  return (seconds) => `${seconds / scale < least / 2 ? `<${least.toFixed(places)}` : d3.format(`,.${places}f`)(seconds / scale)} ${unit}`;
}

const duration = (seconds) => scaled(seconds, TIME_UNITS);
const size = (bytes) => scaled(bytes, [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]]);
const count = (number, noun) => `${d3.format(",")(number)} ${noun}${number === 1 ? "" : "s"}`;

function shortened(text, most) {
  return text.length <= most ? text : `…${text.slice(1 - most)}`;
}

/** Draw the first few items, and a button for more. `draw` gets all those that are to be shown. */
function paged(parent, items, first, draw, more = first) {
  const button = parent.append("button").attr("class", "more");
  function show(limit) {
    draw(items.slice(0, limit));
    const left = items.length - limit;
    button.raise().property("hidden", left <= 0).text(left > more ? `show ${more} more of ${d3.format(",")(left)}` : `show ${left} more`).on("click", () => {
      const drawn = new Set(parent.selectAll("button").nodes());
      show(limit + more);
      parent.selectAll("button").nodes().find((each) => !drawn.has(each))?.focus();
    });
  }
  show(first);
}

/** The second click of a double click would land on whatever the first has put under the pointer. */
addEventListener("click", (event) => event.detail > 1 && event.target.closest("#graph, button:not(.again)") && event.stopPropagation(), true);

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
