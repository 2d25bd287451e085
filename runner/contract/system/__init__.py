"""Processes, threads, ports and Open MPI."""
