"""Tables, figures, the HTML page and exports."""
