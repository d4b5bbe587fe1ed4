"""`fedsim report`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from fedsim import catalogue
from fedsim.core.checked import expanded
from fedsim.core.errors import InputError
from fedsim.jobs.output import AllowInconclusive, Json, MaxAuc, Out, present


def report(
    result: Annotated[Path, Argument(help="A result.json, or the folder that holds it.")],
    out: Out = None,
    as_json: Json = False,
    max_auc: MaxAuc = None,
    allow_inconclusive: AllowInconclusive = False,
) -> None:
    """Show a stored result again and rebuild its page, beside it or in --out."""
    from fedsim.report import page, store

    file = store.result_file(result)
    stored = catalogue.load(file)
    folder = file.parent if out is None else expanded(out)
    if folder.resolve() != file.parent.resolve():
        store.check_destination(folder, [file])
        store.save(stored, folder)
    elif file.name.lower() == store.REPORT_FILE:
        raise InputError(f"The page would replace {file}. Choose another --out.")
    else:
        store.write_together(folder, {store.REPORT_FILE: page.render(stored)})
    present(
        stored, as_json=as_json, out=folder, max_auc=max_auc, allow_inconclusive=allow_inconclusive
    )
