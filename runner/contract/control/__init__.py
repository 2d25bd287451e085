"""The records that the client, the controller and the nodes keep together."""
