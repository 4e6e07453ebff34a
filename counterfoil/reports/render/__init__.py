"""Renders a run's reports: text, HTML, Markdown, JUnit and the terminal's summary."""
