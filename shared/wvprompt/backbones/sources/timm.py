"""Any pretrained classifier of timm."""

from typing import Any

import timm
from timm.models.resnet import ResNet
from torch import Tensor, nn

from wvprompt.backbones.backbone import Backbone, Facts
from wvprompt.backbones.resnet import fold_batch_norm, switch_relus
from wvprompt.errors import InvalidInputError, UnavailableError


class TimmBackbone(Backbone):
    @staticmethod
    def knows(name: str) -> bool:
        return timm.is_model(name)

    @staticmethod
    def pretrained(name: str) -> tuple[nn.Module, Facts]:
        try:
            model: Any = timm.create_model(name, pretrained=True)
        except RuntimeError as error:
            raise InvalidInputError(f"timm has no pretrained model {name!r}: {error}") from error
        except (OSError, ValueError) as error:  # The second is a proxy that cannot be used.
            raise UnavailableError(f"The weights of {name} did not download: {error}") from error
        if not model.num_classes:
            raise InvalidInputError(f"{name} has no classifier, so there is nothing to map.")
        config = model.pretrained_cfg
        return model, Facts(
            # With its tag, because a bare name's default weights may change with timm's version.
            name=".".join(filter(None, (config["architecture"], config.get("tag")))),
            classes=model.num_classes,
            mean=config["mean"],
            std=config["std"],
            only_canvas=config["input_size"][-1] if config.get("fixed_input_size") else None,
        )

    def rewrite(self) -> None:
        if isinstance(self.model, ResNet):
            fold_batch_norm(self.model)
            switch_relus(self.model)

    def features(self, inputs: Tensor) -> Any:
        return self.model.forward_features(inputs)

    def head(self, features: Any) -> Any:
        return self.model.forward_head(features)


SOURCE = TimmBackbone
