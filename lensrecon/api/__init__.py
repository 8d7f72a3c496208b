"""One file for each public job."""
