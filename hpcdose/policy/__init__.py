"""Floor 2: configs, states, and the pure calls between them."""
