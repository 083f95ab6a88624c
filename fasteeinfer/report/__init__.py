"""Results for people to read: text, plots and the HTML page."""
