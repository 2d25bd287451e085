"""What the client and the nodes share. It needs only Python 3.10 and boto3, as it travels to users' images."""
