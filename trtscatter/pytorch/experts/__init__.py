"""A Python loop over experts, as one grouped matrix product.

`unrolling` has the trace run the loop for every expert, hit or not. `rolling` then finds the unrolled rounds
in the traced graph, and replaces them by one round on the rows of all experts.
"""
