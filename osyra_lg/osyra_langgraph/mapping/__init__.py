"""From checkpoints to claims. Pure functions, shared by the adapter and back-fill.

`view_of` says what a checkpoint holds, and `map_view` what is new in it.
"""
