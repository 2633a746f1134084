"""Graphs, labels, tables and layouts. No JAX and no I/O."""
