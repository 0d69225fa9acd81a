"""From scheduled statements to LLVM IR, and to a function that Python can call."""
