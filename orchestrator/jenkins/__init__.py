"""What one CI build does, and the client of Jenkins. The bot also runs such builds without Jenkins."""
