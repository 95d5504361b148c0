"""`phaselog run`: starts a server as a child, passes its output through, and tracks it."""
