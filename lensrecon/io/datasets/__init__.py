"""Data sets in the Parquet layout that LenslessPiCam publishes on the Hugging Face Hub."""
