"""Where simulated patients come from, and what each dose would do to them."""
