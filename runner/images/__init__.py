"""Container images: building the project's own, pinning any by digest, and the job definitions that use them."""
