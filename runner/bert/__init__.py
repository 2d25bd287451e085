"""The program that each rank of `rankyard train`, `evaluate`, `predict` and `prepare` runs.

The client shares `settings` and `model_files`, so those and this file import nothing outside the standard library.
"""
