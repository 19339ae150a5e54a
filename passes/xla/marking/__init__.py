"""How `mark-for-compilation` chooses XLA clusters, roughly in the order of the work.

driver          the whole module, one body at a time
policy          the options, resolved
candidates      the nodes that may join
compilability   whether XLA can compile a node, and all that it calls
list_rules      the tensor lists that must stay out
clustering      the groups of one body that are worth keeping
grouping        the input of `contraction`, the kernel that merges groups
resources       the order of reads and writes, which a merge must keep
declustering    taking small computations out again
explanations    a remark for every node, in the words of `reasons`
"""
