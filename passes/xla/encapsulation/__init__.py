"""How `encapsulate` turns marks into compiled calls, roughly in the order of the work.

splitting     dividing XLA clusters into partitions, each of which one call can run
vetting       the marked nodes that must stay outside
entries       which entry points need each node
literals      the constants that a call takes in
handles       which variable a handle stands for
partial       where fetching some results must not run a write, or need a feed
unfed         the placeholders that such a fetch can do without
counting      the arithmetic that counts a loop's trips
outlining     a function and a call for each partition
bodies        those functions, each written once
recompiling   which calls compile again for a new shape
"""
