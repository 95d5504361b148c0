"""Turns raw bytes into `Line`s: encodings, wrappers, stamps and progress bars."""
