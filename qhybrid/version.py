"""The version, as a literal: a checkout that is not installed has no package metadata."""

__version__ = "0.3.0.dev0"
