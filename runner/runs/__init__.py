"""What ran: a run, finding one by name, and fetching its files."""
