"""The typed SSA IR: its types, values and nodes, and the tools that read, build and print them."""
