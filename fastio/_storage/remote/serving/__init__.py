"""What runs in the helper process, and nowhere else."""
