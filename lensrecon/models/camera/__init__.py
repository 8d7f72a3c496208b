"""The fitted camera model: its optics, its rendering to the ground truth, and the scene view."""
