"""Where backbones come from: `timm`, `hub` and `folder` each have a `Backbone` as `SOURCE`.

`weights` reads weight files, and `converting` and `renaming` make timm models of Transformers'.
"""
