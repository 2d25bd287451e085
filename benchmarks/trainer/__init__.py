"""rankyard beside Hugging Face Trainer. Run it with `python -m benchmarks.trainer --help`."""
