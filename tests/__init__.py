import os

from swanpath.runtime.process import collect_less_often
from swanpath.runtime.settings import SINGLE_THREADED

# Before the libraries load. On small data, handing work between threads takes a third of the time.
os.environ.update(SINGLE_THREADED, POLARS_MAX_THREADS="1")
collect_less_often()
