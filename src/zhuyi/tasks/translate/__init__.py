"""Machine translation: the steps of the segment pipeline that need a model. `zhuyi.text` has the others."""
