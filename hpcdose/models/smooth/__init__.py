"""`Smooth`: kernel ridge regression."""
