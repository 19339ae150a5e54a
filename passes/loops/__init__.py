"""What `raise-control-flow`, `simplify-loops` and `unroll-loops` are made of."""
