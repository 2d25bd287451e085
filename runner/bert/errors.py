"""The trainer's own error. The client's is not among the code that travels to the nodes."""


class TrainerError(Exception):
    """Something that the user can put right. It is printed without a traceback."""
