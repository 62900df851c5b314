"""Serves prompts behind a label-only API."""
