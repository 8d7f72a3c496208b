"""The coarse-grid solver that initialises MMCN."""
