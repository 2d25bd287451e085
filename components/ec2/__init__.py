"""What Batch pools and the fleet share: instance types, AMIs, disks and user data."""
