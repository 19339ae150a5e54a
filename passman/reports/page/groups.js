// The hierarchy of a graph: XLA clusters, then name scopes. A group is divided only when someone opens it.
//
// A group has a `label`, its `members`, and either the `offset` in their names that its scope ends at or its `parts`.

const FEW_BOXES = 14, MOST_BOXES = 28, MOST_ALONE = 4;

/** Initializers, savers and whatever else the step does not need would crowd the picture, so they share one box. */
function rootGroup(nodes, label, members, byCluster) {
  const [needed, idle] = [1, 0].map((flag) => members.filter((n) => nodes.in_step[n] === flag));
  if (!needed.length || idle.length < 2) return clustered(nodes, label, members, byCluster);
  const parts = clustered(nodes, label, needed, byCluster).parts ?? divide(nodes, needed, 0);
  return { label, members, parts: [...parts, { ...clustered(nodes, "outside the step", idle, byCluster), isIdle: true }] };
}

function clustered(nodes, label, members, byCluster) {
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
  if (members.length <= FEW_BOXES) return members.map(leaf);
  for (let offset = start; ; ) {
    const split = (pattern) => d3.groups(members, (n) => nodes.name[n].slice(offset).match(pattern)[0]);
    let groups = split(/^[^/]*\/?/);
    if (groups.length > FEW_BOXES) {
      const words = split(/^[^/_]*[/_]?/);
      if (words.length <= FEW_BOXES || words.length * 2 < groups.length) groups = words;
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

/** Of too many parts, XLA clusters and the heaviest stand alone. The others go into runs, in the order of the graph. */
function bundled(nodes, parts) {
  if (parts.length <= MOST_BOXES) return parts;
  const seconds = parts.map((part) => d3.sum(part.members, (n) => nodes.seconds[n]));
  const weights = d3.sum(seconds) ? seconds : parts.map((part) => part.members.length), least = d3.sum(weights) / 10;
  const heaviest = d3.sort(d3.range(parts.length), (p) => !parts[p].isIdle, (p) => !parts[p].isCluster, (p) => -weights[p]).slice(0, MOST_ALONE);
  const alone = new Set(heaviest.filter((p) => parts[p].isIdle || parts[p].isCluster || weights[p] >= least));
  const ranks = parts.map((part) => d3.median(part.members, (n) => nodes.rank[n]));
  // Each part that stands alone also ends a run.
  const length = Math.max(Math.ceil(parts.length / (FEW_BOXES - 2 * alone.size)), 4), runs = [[]];
  for (const p of d3.sort(d3.range(parts.length), (p) => ranks[p])) {
    if (alone.has(p)) runs.push([parts[p]], []);
    else if (runs.at(-1).push(parts[p]) === length) runs.push([]);
  }
  return runs.filter((run) => run.length).map((run) => (run.length === 1 ? run[0] : {
    label: `${shortened(run[0].label, 16)} – ${shortened(run.at(-1).label, 16)}`,
    members: run.flatMap((part) => part.members),
    parts: run,
  }));
}
