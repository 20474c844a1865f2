"""The part of the segment pipeline that needs a model. `zhuyi.text` has the rest."""
