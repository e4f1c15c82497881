"""Self-contained HTML reports, drawn as inline SVG."""
