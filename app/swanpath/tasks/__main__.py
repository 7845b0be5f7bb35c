"""A child process of a server or a worker, with every task registered."""

from swanpath.jobs.workers import be_a_child

be_a_child()
