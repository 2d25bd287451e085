"""Serving: the fleet, its cluster, and the service with its load balancer and queue."""
