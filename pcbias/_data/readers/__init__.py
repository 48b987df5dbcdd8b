"""One reader for each format. A reader finds the labels, and puts off reading the inputs."""
