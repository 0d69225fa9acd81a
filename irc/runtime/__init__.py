"""Back ends. They know primitives, not derivatives."""
