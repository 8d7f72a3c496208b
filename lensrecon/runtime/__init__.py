"""Process-level support for every layer: devices, distributed ranks, options, progress and errors."""
