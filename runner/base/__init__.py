"""Small tools for the client: AWS clients, folders, the terminal, units and validation."""
