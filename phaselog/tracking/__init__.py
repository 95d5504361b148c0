"""Turns matched lines into runs. Nothing here does I/O or reads a clock."""
