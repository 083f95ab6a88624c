"""Monte Carlo studies: `settings` lays them out, `plan` runs them and `metrics` judges each run."""
