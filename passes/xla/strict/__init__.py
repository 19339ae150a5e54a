"""What `mark-for-compilation{strict}` keeps out of XLA, beyond what TensorFlow would.

rules         each rule, and its reason
tested        the ops and dtypes whose compiled answers are tested
variability   which values and shapes depend on data
"""
