"""The native back end. It compiles a graph of primitives for the sizes that it is called with.

`tracing` turns the graph into `statements` on strided buffers. `motion`, `tiling` and `fusion`
arrange those into loop nests, `memory` places the buffers, `codegen` writes LLVM IR, and `backend`
calls the result.
"""
