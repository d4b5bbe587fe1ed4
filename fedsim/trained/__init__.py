"""Audits of a model that is already trained."""
