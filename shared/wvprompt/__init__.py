"""Train watermarked visual prompts, and prove from labels alone whose copy an API serves.

1. `open_dataset` checks and splits labelled images, and `make_recipe` chooses a job's settings.
2. `train` writes a prompt file and the owner's `Bundle` of secrets, which `load_bundle` reads back.
   `protect` does the same for a LoRA adapter or a whole model that you already have.
3. `Licensor` has a verifier draw each licence, and makes the copy that carries it.
4. `Prompt` is a copy as a `torch.nn.Module`, and `evaluate` measures it. `export` writes it for
   ONNX Runtime, PEFT, timm or Transformers.
5. `VerifierClient.verify` audits a `Suspect` API, and `check` checks its certificate
   offline. `audit_function` audits any Python callable.
6. `trace` names the licensee of a leaked file.

`ProviderClient` and `DeveloperClient` call the other two services. Every error that a user can act
on is a `WvpromptError`. Each name is imported when it is first used, so torch loads only if needed.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wvprompt.audit.local import audit_function as audit_function
    from wvprompt.audit.suspect import Suspect as Suspect
    from wvprompt.client.developer import DeveloperClient as DeveloperClient
    from wvprompt.client.provider import ProviderClient as ProviderClient
    from wvprompt.client.verifier import VerifierClient as VerifierClient
    from wvprompt.errors import WvpromptError as WvpromptError
    from wvprompt.evidence.certificate import check as check
    from wvprompt.files import save as save
    from wvprompt.formats.bundle import Bundle as Bundle
    from wvprompt.formats.prompt_file import PromptFile as PromptFile
    from wvprompt.formats.recipe import Recipe as Recipe
    from wvprompt.formats.recipe import make_recipe as make_recipe
    from wvprompt.licensing import Licensor as Licensor
    from wvprompt.licensing import load_bundle as load_bundle
    from wvprompt.pipeline.local import train as train
    from wvprompt.pipeline.protecting import protect as protect
    from wvprompt.prompting.datasets import open_dataset as open_dataset
    from wvprompt.prompting.exporting import export as export
    from wvprompt.prompting.importing import import_checkpoint as import_checkpoint
    from wvprompt.prompting.prompt import Prompt as Prompt
    from wvprompt.tracing import trace as trace
    from wvprompt.training.metrics import evaluate as evaluate
else:
    # Hidden from type checkers, because a module's `__getattr__` makes them accept any name.
    _MODULES = {
        "audit_function": "audit.local",
        "Suspect": "audit.suspect",
        "DeveloperClient": "client.developer",
        "ProviderClient": "client.provider",
        "VerifierClient": "client.verifier",
        "WvpromptError": "errors",
        "check": "evidence.certificate",
        "Licensor": "licensing",
        "load_bundle": "licensing",
        "Bundle": "formats.bundle",
        "open_dataset": "prompting.datasets",
        "import_checkpoint": "prompting.importing",
        "evaluate": "training.metrics",
        "Prompt": "prompting.prompt",
        "PromptFile": "formats.prompt_file",
        "Recipe": "formats.recipe",
        "make_recipe": "formats.recipe",
        "save": "files",
        "trace": "tracing",
        "train": "pipeline.local",
        "protect": "pipeline.protecting",
        "export": "prompting.exporting",
    }
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'wvprompt' has no attribute {name!r}")
        return getattr(import_module(f"wvprompt.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
