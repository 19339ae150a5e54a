// The hierarchy of a graph: XLA clusters, then name scopes. A group is divided only when someone opens it.
//
// A group has a `label`, its `members`, and either the `offset` in their names that its scope ends at or its `parts`.

const MOST_BOXES = 14;

function rootGroup(nodes, label, members, byCluster) {
  const clusters = byCluster ? d3.group(members, (n) => nodes.cluster[n]) : new Map();
  const outside = clusters.get("") ?? [];
  clusters.delete("");
  if (!clusters.size) return { label, members, offset: 0 };
  const compiled = Array.from(clusters, ([name, inside]) => ({ label: name, members: inside, offset: 0, isCluster: true }));
  return { label, members, parts: [...compiled, ...divide(nodes, outside, 0)] };
}

function partsOf(nodes, group) {
  return (group.shown ??= bundled(nodes, group.parts ?? divide(nodes, group.members, group.offset)));
}

function isLeaf(group) {
  return group.members.length === 1 && !group.isCluster;
}

/** Split by the next scope or, where that gives too many, by the next word. Pass over what all the names share. */
function divide(nodes, members, start) {
  const leaf = (n) => ({ label: nodes.name[n].slice(start) || nodes.name[n], members: [n] });
  if (members.length <= MOST_BOXES) return members.map(leaf);
  for (let offset = start; ; ) {
    const split = (pattern) => d3.groups(members, (n) => nodes.name[n].slice(offset).match(pattern)[0]);
    let groups = split(/^[^/]*\/?/);
    if (groups.length > MOST_BOXES) {
      const words = split(/^[^/_]*[/_]?/);
      if (words.length <= MOST_BOXES || words.length * 2 < groups.length) groups = words;
    }
    if (groups.length > 1) {
      return groups.map(([word, inside]) => {
        if (inside.length === 1) return leaf(inside[0]);
        const end = offset + word.length, scope = nodes.name[inside[0]].slice(start, end);
        return { label: scope.endsWith("/") ? scope : `${scope}*`, members: inside, offset: end };
      });
    }
    if (!groups[0][0]) return members.map(leaf);
    offset += groups[0][0].length;
  }
}

/** Too many parts are put into runs of neighbours, in the order in which the graph computes them. */
function bundled(nodes, parts) {
  if (parts.length <= MOST_BOXES) return parts;
  const ranked = parts.map((part) => [d3.median(part.members, (n) => nodes.rank[n]), part]);
  const ordered = d3.sort(ranked, ([rank]) => rank).map(([, part]) => part);
  const length = Math.ceil(parts.length / Math.min(MOST_BOXES - 4, Math.ceil(parts.length / 6)));
  return d3.range(0, parts.length, length).map((first) => {
    const run = ordered.slice(first, first + length);
    if (run.length === 1) return run[0];
    const label = `${shortened(run[0].label, 16)} – ${shortened(run.at(-1).label, 16)}`;
    return { label, members: run.flatMap((part) => part.members), parts: run };
  });
}
