"""Pass 1: run a function on stand-ins, and write down what it computes and reads."""
