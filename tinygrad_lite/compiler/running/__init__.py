"""Pass 5: compile the kernels, give them memory, and call them."""
