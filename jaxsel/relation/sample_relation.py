"""The `relation` table of one of several samples. Its keys are the parameters of `Relation`, and all are optional."""

import dataclasses
import types
from typing import TYPE_CHECKING

import equinox as eqx

from jaxsel.parts.base import Part
from jaxsel.parts.relation import Relation


def _declare_part() -> type[Part]:
    fields = [field for field in dataclasses.fields(Relation) if "domain" in field.metadata]
    namespace = {
        "__doc__": "Each key that is given replaces that of the shared `relation`, for this sample only.",
        "__module__": __name__,
        "__annotations__": {field.name: field.type for field in fields},
    }
    declarations = {
        field.name: eqx.field(default=None, kw_only=True, metadata=field.metadata | {"is_inherited": True})
        for field in fields
    }
    return types.new_class("SampleRelation", (Part,), exec_body=lambda body: body.update(namespace | declarations))


if TYPE_CHECKING:
    SampleRelation = Part
else:
    SampleRelation = _declare_part()
