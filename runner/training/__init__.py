"""The client's side of the built-in jobs. It needs no torch."""
