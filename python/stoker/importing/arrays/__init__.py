"""Arrays as users have them: NumPy's files, sparse matrices and WholeGraph's parts."""
