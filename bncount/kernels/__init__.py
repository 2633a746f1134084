"""Pure JAX functions on integer codes, and the plans that drive them."""
