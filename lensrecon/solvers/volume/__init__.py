"""The solver for scenes with several depth planes."""
