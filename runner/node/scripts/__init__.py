"""What other programs start by path. These import nothing of rankyard's."""
