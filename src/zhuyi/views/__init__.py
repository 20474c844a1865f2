"""Pictures and pages. They read data, never models."""
