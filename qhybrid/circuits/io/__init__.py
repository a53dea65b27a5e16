"""OpenQASM and QPY files."""
