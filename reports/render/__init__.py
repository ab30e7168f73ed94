"""Reports as HTML, Markdown, JUnit XML and badges."""
