"""Analyses of how values flow. Each is computed once for a graph.

copies      what a value is a copy of, through Identity nodes, calls and loops
demand      which nodes and loop variables some results need
frames      which Switch/Merge loop each node runs in
guards      the sides of Switches that must all be taken for a node to run
liveness    TensorFlow's deadness analysis: the same as a full formula of `predicates`
loading     the values that TensorFlow computes once, from constants
"""
