"""The native back end. It compiles a graph of primitives for the sizes that it is called with.

`tracing` turns the graph into `statements` on strided `views`, `scheduling` arranges those into
loops and tiles, and `codegen` writes LLVM IR. `compilation` runs these steps, and `backend` keeps
and calls the results.
"""
