"""Roles, and the policies of jobs and people."""
