"""The search behind `place-by-cost`, over the arrays of `passman.partitioning.problem`.

scoring      what makes one placement better than another
coarsening   bundles of groups that are best moved together, from small to large
greedy       first placements: list scheduling under memory limits, and bin packing
refining     moves and swaps of bundles, each judged by the simulator
exact        branch and bound, where there are few bundles
search       all of those, in order
driver       the search for each step of the workload, confirmed by the simulator
reasons      why a node is where it is, and why nothing fits
"""
