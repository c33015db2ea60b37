"""The `cpu` backend: a vectorised interpreter, compiled once by LLVM."""
