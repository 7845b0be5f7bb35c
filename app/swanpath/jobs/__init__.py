"""Background work: the queue in SQL, and what wakes a process to run it."""
