"""Expectation-maximization, for missing cells and hidden variables."""
