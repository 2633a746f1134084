"""Counts, priors, scores and the two kinds of network, with the calls that make and use them."""
