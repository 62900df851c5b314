"""The frozen models that prompts run on."""
