"""The client of Jenkins, and the sweep that cancels the runs of builds that have ended."""
