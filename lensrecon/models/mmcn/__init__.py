"""MMCN: unrolled ADMM followed by a U-Net."""
