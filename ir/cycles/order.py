"""The topological order: a linked list whose labels compare any two nodes in constant time.

Moving nodes leaves all other labels alone until a gap runs out. Then the smallest aligned range of labels that is
sparse enough is spread evenly, which costs O(log n) amortised (Bender and others' list labelling).
"""

from passman.ir.cycles.state import NONE, Records
from passman.ir.jit import borrowing_kernel

LABELS = 1 << 62
STRIDE = 1 << 31  # the widest step, so that appending does not halve the space that is left
GROWTH = 1.4  # a range of 2**i labels may hold GROWTH**i nodes; GROWTH**62 exceeds MAX_NODES


@borrowing_kernel
def unlink(nodes: Records, node: int) -> None:
    before, after = nodes[node].before, nodes[node].after
    nodes[before].after = after
    nodes[after].before = before


@borrowing_kernel
def link_after(nodes: Records, anchor: int, node: int) -> None:
    """Put `node` in the list. It has no valid label until `label_run` gives it one."""
    after = nodes[anchor].after
    nodes[node].before, nodes[node].after = anchor, after
    nodes[anchor].after = nodes[after].before = node


@borrowing_kernel
def label_run(nodes: Records, before: int, after: int, count: int) -> None:
    """Label the `count` nodes that were linked between `before` and `after`."""
    low = nodes[before].label
    high = LABELS if after == NONE else nodes[after].label
    step = min((high - low) // (count + 1), STRIDE)
    width, capacity = 1, 1.0
    while step == 0:
        width, capacity = 2 * width, GROWTH * capacity
        low &= -width
        while before != NONE and nodes[before].label >= low:
            before, count = nodes[before].before, count + 1
        while after != NONE and nodes[after].label < low + width:
            after, count = nodes[after].after, count + 1
        if count < capacity:
            step = width // (count + 1)
    node = nodes[before].after
    while node != after:
        low += step
        nodes[node].label = low
        node = nodes[node].after
