"""A run that has been sent: its status, its logs and a shell on its nodes."""
