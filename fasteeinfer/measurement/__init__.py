"""How a component's hidden state, off or on, shows in its readings."""
