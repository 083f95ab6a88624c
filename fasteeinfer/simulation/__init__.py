"""Drawing data: a model's environment moves and is measured, and experimenters choose the actions."""
