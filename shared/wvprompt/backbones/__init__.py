"""The frozen models that prompts run on. `backbone` has the interface, and `sources` loads them.

`transformer` and `resnet` (with `relu`) run those two families, and `whole` runs a prompt that is a
whole model. `devices` and `gpu` choose and check the hardware.
"""
