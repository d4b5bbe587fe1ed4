"""A result as one HTML page that needs no other file, script or host."""

import json
from base64 import b64encode

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from fedsim.report import readings
from fedsim.report.result import KINDS, Result


def render(result: Result) -> str:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader("fedsim.report"), PackageLoader("fedsim", "")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    settings = {
        key: json.dumps(value, ensure_ascii=False) for key, value in result.settings.items()
    }
    kind = KINDS[result.command].kind_with(type(result).model_fields)
    template = kind.__module__.removeprefix("fedsim.").replace(".", "/")
    pictures = {
        name: "data:image/svg+xml;base64," + b64encode(picture.svg()).decode()
        for name, picture in result.pictures().items()
    }
    return environment.get_template(f"{template}.html").render(
        result=result,
        summary=result.summary(),
        pictures=pictures,
        tables=result.tables(),
        settings=settings,
        readings=readings.sentences(result.reading),
    )
