// The node search, and the explanation of one node.

const FIRST_HITS = 60, FIRST_NEIGHBOURS = 6;

class Inspector {
  constructor({ nodes, bodies, texts }, explorer) {
    Object.assign(this, { nodes, bodies, texts, explorer, answer: d3.select("#answer") });
    this.byCost = d3.sort(d3.range(nodes.name.length), (n) => -nodes.seconds[n]);
    this.lowered = nodes.name.map((_, n) => `${nodes.fullName(n)}\n${nodes.now[n]}`.toLowerCase());
    d3.select("#search").on("input", ({ target }) => explorer.type(target.value)).on("keydown", (event) => {
      const first = this.answer.select(".hit").node();
      if (event.key === "Enter") first?.click();
      if (event.key === "ArrowDown" && first) event.preventDefault(), first.focus();
    });
  }

  scroll() {
    return { top: this.answer.property("scrollTop"), hits: this.answer.selectAll(".hit").size() };
  }

  show({ query, chosen }, scroll) {
    const key = JSON.stringify([query, chosen]), box = d3.select("#search");
    if (key === this.key) return;
    if (this.answer.select(".hit").size()) this.list = { query: this.query, ...this.scroll() };
    Object.assign(this, { key, query });
    if (box.property("value") !== query) box.property("value", query);
    if (chosen < 0 && this.list?.query === query) scroll ??= this.list;
    this.answer.text("");
    if (chosen < 0) this.search(query.trim(), scroll?.hits || FIRST_HITS);
    else this.explain(chosen);
    this.answer.property("scrollTop", scroll?.top ?? 0);
  }

  search(query, first) {
    const { nodes, answer } = this, lowered = query.toLowerCase(), glob = globOf(query), isExact = (n) => nodes.name[n] === query;
    const isKind = (text) => text.toLowerCase() === lowered || (text && glob?.test(text));
    const kinds = new Set([...new Set([...nodes.op, ...nodes.cluster, ...nodes.device])].filter(isKind));
    const found = this.byCost.filter((n) => this.lowered[n].includes(lowered) || glob?.test(nodes.name[n]) || glob?.test(nodes.fullName(n))
      || kinds.has(nodes.op[n]) || kinds.has(nodes.cluster[n]) || kinds.has(nodes.device[n]));
    const heading = query ? `${count(found.length, "node")} found, costliest first` : "The costliest nodes";
    answer.append("p").attr("class", "note").attr("role", "status").style("margin", "0 0 4px").text(heading);
    const time = inOneUnit(nodes.seconds[found[0]]), holder = answer.append("div");
    paged(holder, [...found.filter(isExact), ...found.filter((n) => !isExact(n))], first, (hits) => {
      const rows = holder.selectAll(".hit").data(hits).enter().append("button").attr("class", "hit").on("click", (_, n) => this.explorer.choose(n));
      rows.append("span").attr("class", "name").attr("title", nodes.fullName).text(nodes.fullName);
      rows.append("span").attr("class", "hint").text((n) => nodes.op[n] + (nodes.seconds[n] ? ` · ${time(nodes.seconds[n])}` : ""));
    }, FIRST_HITS);
  }

  explain(n) {
    const { nodes, texts, answer, explorer } = this;
    answer.append("button").attr("id", "to-list").text("‹ list").on("click", () => explorer.list(this.query));
    answer.append("h3").attr("tabindex", -1).text(nodes.fullName(n));
    const list = answer.append("dl");
    const addPart = (label) => list.call((dl) => dl.append("dt").text(label)).append("dd");
    for (const [label, ...lines] of nodes.sections[n]) {
      addPart(texts[label]).selectAll("p").data(lines).join("p").text((line) => texts[line]);
    }
    const link = (label, items, name, act) => items.length && drawLinks(addPart(label), items, FIRST_NEIGHBOURS, name, act);
    const users = d3.range(nodes.name.length).filter((other) => nodes.inputs[other].includes(n)), choose = (other) => explorer.choose(other);
    link("calls", nodes.callees[n], (body) => this.bodies[body].label, (body) => explorer.openBody(body));
    link("inputs", nodes.inputs[n], (other) => nodes.name[other], choose);
    link("users", users, (other) => nodes.name[other], choose);
  }
}

function drawLinks(parent, items, first, name, act) {
  paged(parent, items, first, (shown) =>
    parent.selectAll(".name").data(shown).enter().append("button").attr("class", "name").text(name).on("click", (_, item) => act(item)), FIRST_HITS);
}

/** A pattern as `passman explain` reads it, or null if this is none. */
function globOf(query) {
  if (!/[*?[]/.test(query)) return null;
  const source = query.replace(/\[(!?)([^\]]+)\]|\*+|[^\w]/g, (piece, not, members) => {
    if (members) return `[${not && "^"}${members.replace(/[\\^]/g, "\\$&")}]`;
    return piece[0] === "*" ? ".*" : piece === "?" ? "." : `\\${piece}`;
  });
  try {
    return new RegExp(`^${source}$`, "i");
  } catch {
    return null; // a range that runs backwards
  }
}
