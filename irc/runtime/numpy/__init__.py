"""The NumPy back end: a graph of primitives becomes the source of one Python function."""
