"""The options that describe a suspect API, for `verify` and `recheck`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import wvprompt
from wvprompt.errors import InvalidInputError
from wvprompt_cli.options import validated
from wvprompt_cli.reading import read_lines


@dataclass(frozen=True, repr=False)
class SuspectOptions:
    protocol: Annotated[
        str, Option(help="How to call it: wvprompt, huggingface, json, v2, gradio or replicate.")
    ] = "wvprompt"
    header: Annotated[
        list[str] | None,
        Option(metavar="'NAME: VALUE'", help="Send this header with each query. May be repeated."),
    ] = None
    headers_from: Annotated[
        Path | None, Option(help="Send the headers in this file, one on each line. - is stdin.")
    ] = None
    bearer_from: Annotated[
        str | None, Option(metavar="VARIABLE", help="Send this variable's value as a bearer key.")
    ] = None
    secret: Annotated[
        list[str] | None,
        Option(metavar="PART", help="Hide only this part of the URL or body. May be repeated."),
    ] = None
    show_url: Annotated[bool, Option("--show-url", help="Hide no part of the URL.")] = False
    encoding: Annotated[
        str | None,
        Option(help="How to send images: raw, multipart, base64, data_uri, bare_base64 or tensor."),
    ] = None
    content_type: Annotated[str | None, Option(help="A raw image's type, if not image/png.")] = None
    body: Annotated[
        str | None, Option(metavar="JSON", help="Fields to send in every request, or @FILE.")
    ] = None
    field: Annotated[str | None, Option(help="The request's field that takes the image.")] = None
    label: Annotated[str | None, Option(help="The reply's label, as a path: top[0].name.")] = None
    reading: Annotated[
        str | None,
        Option(help="How to read numbers: as scores, ranking, probability or logit."),
    ] = None
    input: Annotated[str | None, Option(help="The name of a v2 model's input.")] = None
    output: Annotated[str | None, Option(help="The name of the v2 output to read.")] = None
    datatype: Annotated[str | None, Option(help="The input tensor's type, such as FP32.")] = None
    shape: Annotated[str | None, Option(help="The input tensor's shape: 1,3,224,224.")] = None
    normalisation: Annotated[
        Literal["imagenet", "half", "unit", "none"] | None,
        Option(help="How pixels are scaled in a tensor of floats."),
    ] = None
    aws: Annotated[
        bool, Option("--aws", help="Sign requests with the keys in the usual AWS_* variables.")
    ] = False
    aws_region: Annotated[str | None, Option(help="The AWS region, if the host names none.")] = None
    aws_service: Annotated[str | None, Option(help="The AWS service, if not sagemaker.")] = None

    def suspect(self, url: str) -> "wvprompt.Suspect":
        from wvprompt.audit.suspect import Suspect, parse_headers

        headers = [*(self.header or ())]
        if self.headers_from:
            headers += read_lines(self.headers_from)
        if self.bearer_from:
            if not (key := _variable(self.bearer_from)):
                # The name is not repeated, in case it is the key itself.
                raise InvalidInputError("--bearer-from takes the name of an exported variable.")
            headers.append(f"Authorization: Bearer {key}")

        fields = {name: value for name, value in vars(self).items() if name in Suspect.model_fields}
        fields["headers"] = parse_headers(headers)
        fields["secret_parts"] = self.secret or ([] if self.show_url else None)
        if self.body and self.body.startswith("@"):
            fields["body"] = "\n".join(read_lines(Path(self.body[1:])))
        if self.aws:
            for name in ("aws_access_key_id", "aws_secret_access_key", "aws_session_token"):
                fields[name] = _variable(name.upper())
            if not (fields["aws_access_key_id"] and fields["aws_secret_access_key"]):
                raise InvalidInputError("--aws needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
        return validated(Suspect, url=url, **fields)


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None
