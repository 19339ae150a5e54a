"""The built-in implementations that `select-by-cost` chooses among, and the trials in which it prices them."""
