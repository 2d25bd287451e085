"""The client's side of train, evaluate, predict and prepare. It needs no torch."""
