"""What to run: a job, its file, its inputs and its source."""
