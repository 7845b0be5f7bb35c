"""The queue in SQL, its leases, and the processes that work it off. It knows no task."""
