import tracemalloc


def peak(f, *args):
    """The most bytes that a call allocates at once."""
    tracemalloc.start()
    try:
        f(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
