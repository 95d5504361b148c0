"""The built-in pattern files. docs/patterns.md describes their format."""
