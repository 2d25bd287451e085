"""The repository, and the images in it."""
