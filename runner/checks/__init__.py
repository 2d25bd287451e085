"""`rankyard check`: finds what would stop a job, before it is paid for."""
