"""What several engines compute with. The engines import this, and never one another."""
