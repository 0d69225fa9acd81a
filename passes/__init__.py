"""The passes. Each is a function from graph to graph that says what it needs."""
