"""The ready-made coding agent, its local model and its demo."""
