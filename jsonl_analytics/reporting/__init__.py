"""One model of a report, drawn as terminal text, HTML, Markdown or JSON."""
