"""The pattern library: its file format, its loading and checking, and matching against it."""
