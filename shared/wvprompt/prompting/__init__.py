"""Runs prompts: `prompt` has the torch module, and `mappings` has its output layers.

`pictures`, `resizing` and `batching` prepare its inputs, and `datasets` opens labelled images.
`importing` and `exporting` convert prompts from and to other libraries' files.
"""
