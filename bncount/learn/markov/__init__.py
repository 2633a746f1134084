"""Fitting the potentials of a Markov network."""
