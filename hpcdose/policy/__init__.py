"""The pure core: a config, a state, and the calls on them."""
