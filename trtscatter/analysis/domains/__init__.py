"""One abstract domain to a file: what it knows of an output, given the inputs."""
