"""Movie sources, pipes and writers."""
