"""Which files of an input are data, and where their prepared form lies."""
