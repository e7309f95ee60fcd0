"""What is Jenkins's: the steps that the pipeline calls, what they publish, and the client of its REST API."""
