"""Drawing data: `worlds` move and are measured, `experimenters` choose the actions."""
