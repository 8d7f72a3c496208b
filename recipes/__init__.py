"""Scripts that make the shipped weights and constants. They are not part of the wheel."""
