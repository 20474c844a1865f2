"""Traces, figures and HTML pages. They are made from plain data and never import a model or torch."""
