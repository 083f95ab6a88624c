"""Ways through the candidates: all of them, or a sample."""
