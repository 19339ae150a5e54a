"""What the passes over control flow are made of.

`raise-control-flow`:
    conds          Switch/Merge conds to If
    frames         Switch/Merge loops to While
    regions        what those two share
`simplify-loops`:
    simplifying    the rewrites, in order
    variables      dead loop variables, and those whose values are known
    hoisting       invariant work
    accumulators   the lists that a gradient loop pops
`unroll-loops`:
    unrolling      copies of the body
    lists          tensor lists to plain tensors
Shared:
    loop           a While that is safe to rewrite
    effects        which nodes read or write state
    ordering       restoring the waits that a rewrite cut
    functions      making, tidying and dropping functions
    visiting       the order in which bodies are rewritten
"""
