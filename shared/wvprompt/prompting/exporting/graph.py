"""The graph from images to scores. It is traced from a blank prompt, so it holds no secret."""

import copy
import threading
import warnings
from functools import lru_cache

import onnx
import torch
from onnxscript import ir
from torch import Tensor, nn

from wvprompt.backbones.whole import backbone_for
from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.formats.geometry import Geometry
from wvprompt.formats.prompt_file import MAX_BYTES, MappingName, PromptFile
from wvprompt.prompting.exporting.fitting import IR_VERSION, OPSET, fitting
from wvprompt.prompting.prompt import Prompt, blank_prompt

PREFIX = "prompt."
# The exporter patches torch for the whole process while it works.
_ONE_AT_A_TIME = threading.Lock()


def graph_for(file: PromptFile) -> onnx.ModelProto:
    """The ONNX model without the prompt's tensors, which it refers to as `PREFIX` + their name."""
    header = file.header
    backbone = backbone_for(header.backbone, header.geometry)
    backbone.check(file)
    if sum(weights.nbytes for weights in backbone.buffers()) > 2**31 - MAX_BYTES:
        raise TooLargeError(f"{backbone.name} is too large for one ONNX file, which holds 2 GiB.")
    with _ONE_AT_A_TIME:
        shared = _graph(header.backbone, header.geometry, header.mapping, len(header.classes))
    return copy.deepcopy(shared)


class _Scores(nn.Module):
    """Takes the prompt's tensors as inputs, so that none is folded into the backbone's weights."""

    def __init__(self, prompt: Prompt) -> None:
        super().__init__()
        self.prompt = prompt

    def forward(self, images: Tensor, tensors: dict[str, Tensor]) -> Tensor:
        prompt = self.prompt
        inputs = prompt.inputs(images, tensors)
        return prompt.scores(prompt.backbone(inputs, prompt.deep(tensors), prompt.pooled), tensors)


@lru_cache(2)
def _graph(name: str, geometry: Geometry, mapping: MappingName, classes: int) -> onnx.ModelProto:
    """Build the graph. It is cached, since tracing takes seconds and every copy has the same."""
    blank = blank_prompt([str(index) for index in range(classes)], name, geometry, mapping)
    scoring = _traced(Prompt(blank.file(), blank.backbone.unshared().cpu()))
    fitter = fitting(geometry)
    scoring.ir_version = fitter.ir_version = IR_VERSION
    link = (fitter.graph.output[0].name, "fitted")
    model = onnx.compose.merge_models(
        fitter, scoring, [link], name="prompt", doc_string="", producer_name="wvprompt"
    )
    del model.graph.input[1:]
    return model


def _traced(prompt: Prompt) -> onnx.ModelProto:
    side = prompt.geometry.image_side
    tensors = {name: tensor.detach() for name, tensor in prompt.tensors().items()}
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                _Scores(prompt).eval(),
                (torch.zeros(2, side, side, 3, dtype=torch.uint8),),
                kwargs={"tensors": tensors},
                input_names=["fitted", *(PREFIX + name for name in tensors)],
                output_names=["scores"],
                dynamic_shapes={"images": {0: "n"}, "tensors": dict.fromkeys(tensors)},
                opset_version=OPSET,
                optimize=False,  # It takes seconds, and a runtime does the same as it loads.
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InvalidInputError(f"torch cannot write {prompt.backbone.name} as ONNX.") from error
    assert program
    # The exporter notes a stack trace, with this machine's paths, on every node.
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    for part in (model, *graph.input, *graph.output, *graph.initializer, *graph.value_info):
        part.ClearField("metadata_props")
    return model
