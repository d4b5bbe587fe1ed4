"""The clients' optimisers as users write them: `sgd:momentum=0.9`, `adam`, `module:factory`."""

from pydantic import Field, ValidationError

from fedsim.core.checked import Checked, Real, first_problem
from fedsim.core.errors import suggestion


class SgdSpec(Checked):
    momentum: Real = Field(default=0.0, ge=0, lt=1)
    nesterov: bool = False
    weight_decay: Real = Field(default=0.0, ge=0)


class AdamSpec(Checked):
    beta1: Real = Field(default=0.9, ge=0, lt=1)
    beta2: Real = Field(default=0.999, ge=0, lt=1)
    eps: Real = Field(default=1e-8, gt=0)
    weight_decay: Real = Field(default=0.0, ge=0)
    amsgrad: bool = False


class AdamWSpec(AdamSpec):
    weight_decay: Real = Field(default=0.01, ge=0)


_KINDS: dict[str, type[SgdSpec | AdamSpec]] = {"sgd": SgdSpec, "adam": AdamSpec, "adamw": AdamWSpec}


def parse(text: str) -> SgdSpec | AdamSpec | None:
    """None for a user's own. A ValueError completes the sentence "It ...".

    >>> parse("SGD: momentum=0.9")
    SgdSpec(momentum=0.9, nesterov=False, weight_decay=0.0)
    """
    name, colon, rest = (part.strip() for part in text.partition(":"))
    if colon and name.lower() not in _KINDS and "=" not in rest:
        return None
    if (kind := _KINDS.get(name.lower())) is None:
        raise ValueError("should be sgd, adam, adamw or module:factory")
    pairs = [part.lower().partition("=") for part in rest.split(",") if part.strip()]
    values = {key.strip().replace("-", "_"): value.strip() for key, _, value in pairs}
    if len(values) < len(pairs) or not all(values.values()):
        raise ValueError("should give each value once, as in sgd:momentum=0.9")
    for key in values:
        if key not in kind.model_fields:
            advice = "Use --lr." if key == "lr" else suggestion(key, kind.model_fields)
            raise ValueError(f'has no value "{key}". {advice.rstrip(".")}')
    try:
        spec = kind.model_validate(values)
    except ValidationError as error:
        key, _, problem = first_problem(error)
        raise ValueError(f"has a {key} that {problem}") from None
    if isinstance(spec, SgdSpec) and spec.nesterov and not spec.momentum:
        raise ValueError("needs a momentum for nesterov")
    return spec
