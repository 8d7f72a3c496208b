"""The networks that the papers compare. docs/papers.md lists what was chosen where they are silent."""
