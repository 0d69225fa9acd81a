"""The typed SSA IR: types, values, nodes and blocks, and the tools that read, build and print them."""
