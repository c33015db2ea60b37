"""The `cuda` and `opencl` backends: one device class over two thin runtimes."""
