"""What happens before a GPU is held: the folder is set up, inputs are checked, and builds are made."""
