"""Exact inference: one contraction, for queries, predictions and rows with gaps. No JAX."""
