"""srt-slurm's recipes and its cluster file."""
