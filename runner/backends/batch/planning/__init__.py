"""From a job to the request that Batch would get. Nothing here changes anything."""
