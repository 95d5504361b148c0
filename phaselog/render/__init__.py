"""Shows results: as text, live, as Markdown, HTML, JUnit XML or Prometheus metrics."""
