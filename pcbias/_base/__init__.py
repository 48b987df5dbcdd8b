"""What every layer uses: errors, wording, default folders and the code's version."""
