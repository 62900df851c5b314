"""Holds claims, draws licences and audits suspects."""
