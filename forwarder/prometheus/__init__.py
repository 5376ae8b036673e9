"""Samples as series, and pushing them under Prometheus's rules, by remote write or by OTLP."""
