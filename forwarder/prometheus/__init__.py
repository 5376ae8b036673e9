"""Pushing samples under the rules of Prometheus's storage, by remote write or by OTLP."""
