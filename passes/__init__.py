"""The built-in passes. They are registered through entry points, like anyone's.

Each module here is one pass, except `pipelines`, which holds the named pipelines. The subpackages hold machinery:

    rewriting    what most passes share: finding nodes, hazards, folding constants and copying bodies
    interfaces   functions that implement one interface, for `select-implementation`
    by_cost      equivalent forms of single ops, for `select-by-cost`
    loops        raising, simplifying and unrolling control flow
    xla          choosing XLA clusters, and making compiled calls of them
"""
