// Where the reader is: a level of the graph, and a search or a node. Each move is an entry in the browser's history.
//
// A place has a `body`, the `path` of boxes opened in it, the two options of the graph, a `query` and the `chosen` node.

class Explorer {
  constructor(data) {
    this.nodes = data.nodes;
    this.graph = new GraphView(data, this);
    this.inspector = new Inspector(data, this);
    const start = { body: this.graph.heaviestBody, byCluster: true, sources: false, query: "", chosen: -1 };
    this.show({ ...start, path: this.graph.firstPath(start) });
    history.replaceState(this.place, "");
    addEventListener("popstate", ({ state }) => state && this.show(state));
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target.matches("input, select")) return;
      event.preventDefault();
      d3.select("#search").node().focus();
    });
  }

  choose(n) {
    const sources = this.place.sources || WEIGHTS.has(this.nodes.op[n]);
    const place = { ...this.place, body: this.nodes.body[n], sources, chosen: n };
    this.go({ ...place, path: this.graph.pathTo(place, n) });
    d3.select("#explorer").node().scrollIntoView({ block: "nearest" });
    if (!document.activeElement.closest("#graph, #timeline, #search")) d3.select("#answer h3").node().focus({ preventScroll: true });
  }

  openBody(body) {
    this.go({ path: this.graph.firstPath({ ...this.place, body }), body });
  }

  list(query) {
    this.go({ query, chosen: -1 });
    d3.select("#search").node().focus();
  }

  /** Typing refines one entry of the history. */
  type(query) {
    if (this.place.chosen >= 0) return this.go({ query, chosen: -1 });
    this.show({ ...this.place, query, left: null });
    history.replaceState(this.place, "");
  }

  /** The options regroup the boxes, so look for the chosen node again. */
  setOptions(options) {
    const place = { ...this.place, ...options }, { chosen } = place;
    const isShown = this.nodes.body[chosen] === place.body && (place.sources || !WEIGHTS.has(this.nodes.op[chosen]));
    this.go({ ...place, path: isShown ? this.graph.pathTo(place, chosen) : this.graph.firstPath(place) });
  }

  go(changes) {
    const left = { graph: this.graph.scroll(), inspector: this.inspector.scroll() };
    history.replaceState({ ...this.place, left }, "");
    this.show({ ...this.place, ...changes, left: null });
    history.pushState(this.place, "");
  }

  show(place) {
    this.place = place;
    this.graph.show(place, place.left?.graph);
    this.inspector.show(place, place.left?.inspector);
  }
}
