"""Which videos are trained on, and which are held out."""
