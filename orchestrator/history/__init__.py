"""Records in SQL, the baselines that follow from them, and their change points."""
