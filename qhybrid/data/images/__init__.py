"""Image files and directories of images."""
