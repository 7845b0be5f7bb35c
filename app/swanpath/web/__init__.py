"""The pages: rendered on the server, with plots that plotly.js draws."""
