"""What every package needs: checks, array helpers, pytrees, jit, files and the progress bar."""
