"""Measurements that stay out of CI. See docs/evidence.md."""
