"""The HTTP server of `zhuyi serve`."""
