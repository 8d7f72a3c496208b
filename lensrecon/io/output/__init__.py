"""Output paths, provenance records and atomic writes."""
