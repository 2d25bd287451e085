"""One function for each command. Each imports its work inside itself, so that --help stays quick."""
