// The node search, and the explanation of one node.

const MOST_HITS = 60, MOST_NEIGHBOURS = 6;

class Inspector {
  constructor({ nodes, bodies, texts }, choose, openBody) {
    Object.assign(this, { nodes, bodies, texts, choose, openBody });
    this.byCost = d3.sort(d3.range(nodes.name.length), (n) => -nodes.seconds[n]);
    this.lowered = nodes.name.map((_, n) => this.fullName(n).toLowerCase());
    d3.select("#search").on("input", () => this.search())
      .on("keydown", ({ key }) => key === "Enter" && d3.select("#answer .hit").dispatch("click"));
    this.search();
  }

  fullName(n) {
    const { name } = this.bodies[this.nodes.body[n]];
    return name === null ? this.nodes.name[n] : `${this.nodes.name[n]}@${name}`;
  }

  search() {
    const { nodes } = this, query = d3.select("#search").property("value").trim(), lowered = query.toLowerCase();
    const pieces = lowered.split("*"), isExact = (n) => nodes.name[n] === query;
    const found = this.byCost.filter((n) => holdsInOrder(this.lowered[n], pieces) || nodes.op[n].toLowerCase() === lowered);
    const hits = [...found.filter(isExact), ...found.filter((n) => !isExact(n))].slice(0, MOST_HITS);
    const answer = d3.select("#answer").text("").property("scrollTop", 0);
    const heading = query ? `${count(found.length, "node")} found, costliest first` : "The costliest nodes";
    answer.append("p").attr("class", "note").style("margin", "0 0 4px").text(heading);
    const rows = answer.selectAll("button").data(hits).join("button").attr("class", "hit").on("click", (_, n) => this.choose(n));
    rows.append("span").attr("class", "name").attr("title", (n) => this.fullName(n)).text((n) => this.fullName(n));
    rows.append("span").attr("class", "hint").text((n) => nodes.op[n] + (nodes.seconds[n] ? ` · ${duration(nodes.seconds[n])}` : ""));
  }

  explain(n) {
    const { nodes, texts } = this, answer = d3.select("#answer").text("").property("scrollTop", 0);
    answer.append("button").style("float", "right").style("margin-left", "10px").text("‹ list").on("click", () => this.search());
    answer.append("h3").text(this.fullName(n));
    const list = answer.append("dl");
    const addPart = (label) => list.call((dl) => dl.append("dt").text(label)).append("dd");
    for (const [label, ...lines] of nodes.sections[n]) {
      addPart(texts[label]).selectAll("p").data(lines).join("p").text((line) => texts[line]);
    }

    function addLinks(label, items, name, act) {
      if (!items.length) return;
      const part = addPart(label);
      part.selectAll("button").data(items.slice(0, MOST_NEIGHBOURS)).join("button").attr("class", "name")
        .text(name).on("click", (_, item) => act(item));
      if (items.length > MOST_NEIGHBOURS) part.append("p").attr("class", "note").text(`and ${items.length - MOST_NEIGHBOURS} more`);
    }
    const users = d3.range(nodes.name.length).filter((other) => nodes.inputs[other].includes(n));
    addLinks("calls", nodes.callees[n], (body) => this.bodies[body].label, this.openBody);
    addLinks("inputs", nodes.inputs[n], (other) => nodes.name[other], this.choose);
    addLinks("users", users, (other) => nodes.name[other], this.choose);
  }
}

function holdsInOrder(text, pieces) {
  let at = 0;
  for (const piece of pieces) {
    if ((at = text.indexOf(piece, at)) < 0) return false;
    at += piece.length;
  }
  return true;
}
