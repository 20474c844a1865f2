"""`zhuyi serve`: loaded models behind HTTP."""
