"""The dashboard, its JSON API and the metrics. Only `layby dashboard` and the demo import it: it needs the extra."""
