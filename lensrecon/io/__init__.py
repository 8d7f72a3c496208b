"""Reading and writing of images, movies and data sets."""
