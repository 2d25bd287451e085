"""The bucket and the shared folder."""
