"""Messages, their states, batches and labels, and the stores that keep them. Private: import from `midrun`."""
