"""ExecutionProfile, on bubblewrap. `box.Sandbox` is the way in.

Slots import `watch`, so this file imports nothing.
"""
