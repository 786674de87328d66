"""The dashboard, its JSON API and the metrics. It needs the "dashboard" extra, so import it only where it is used."""
