"""Turns what earlier releases stored into today's form, once, as it is read. No other code knows of them."""
