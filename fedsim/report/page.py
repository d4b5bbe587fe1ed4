"""A result as one HTML page that needs no other file, script or host."""

import json
from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedsim.report import kinds, wording
from fedsim.report.result import Result


def render(result: Result) -> str:
    environment = Environment(
        loader=PackageLoader("fedsim.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    settings = {
        key: json.dumps(value, ensure_ascii=False) for key, value in result.settings.items()
    }
    kind = kinds.kind_of(result.command)
    pictures = {
        name: "data:image/svg+xml;base64," + b64encode(picture.svg()).decode()
        for name, picture in kind.pictures(result).items()
    }
    return environment.get_template(f"{kinds.name_of(result.command)}.html").render(
        result=result,
        summary=kind.summary(result),
        pictures=pictures,
        tables=getattr(kind, "tables", lambda result: {})(result),
        wording=wording,
        settings=settings,
    )
