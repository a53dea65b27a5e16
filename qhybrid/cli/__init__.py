"""The `qhybrid` command. The only part of the package that prints."""
