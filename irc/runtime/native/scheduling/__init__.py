"""Passes that arrange statements into loops and tiles. `compilation` gives their order."""
