"""Where backbones come from. Each file's `SOURCE` is a `Backbone` that loads some names."""
